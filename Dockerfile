FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
# The caches keep the dependencies from one build to the next.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --package tgsync --bin tgsync && cp target/release/tgsync /tgsync

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /tgsync /usr/local/bin/tgsync
COPY LICENSE /usr/share/doc/tgsync/LICENSE
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/tgsync"]
