//! Serves HTTP.

use axum::Router;
use tokio::net::TcpListener;

/// Serves `router` without TLS, until dropped.
pub async fn plain(listener: TcpListener, router: Router) {
    drop(axum::serve(listener, router).await);
}
