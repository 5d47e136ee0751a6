//! An install serves only its namespaces and its labels.

use crate::support::*;

#[tokio::test]
async fn only_bindings_in_scope_are_served_and_one_that_leaves_keeps_its_targets() -> Result<()> {
    let bed = bed().await?;
    let mut apps = Vec::new();
    for (namespace, name, shard) in
        [("one", "a", "blue"), ("two", "b", "blue"), ("one", "c", "green"), ("three", "d", "blue")]
    {
        let app = App::new(&bed, namespace, name).await?;
        app.scale(1).await?;
        patch(&app.bindings(), name, json!({"metadata": {"labels": {"shard": shard}}})).await?;
        apps.push(app);
    }
    let scope = |shard| json!({"namespaces": ["one", "two"], "bindingSelector": {"matchLabels": {"shard": shard}}});
    let blue = leader_with(&bed, "blue", json!({"scope": scope("blue")})).await?;
    assert_eq!(apps.iter().map(App::is_in_sync).collect::<Vec<_>>(), [true, true, false, false]);

    let mark = bed.aws.journal_len();
    let (leaver, kept) = (&apps[0], apps[0].wanted());
    patch(&leaver.bindings(), "a", json!({"metadata": {"labels": {"shard": "green"}}})).await?;
    until("it has left", async || metric(&blue, "tgsync_bindings", &[]).await == 1.0).await?;
    let replaced = leaver.pods();
    swap_pod(leaver).await?;
    leaver.delete_pods(&replaced).await?;
    swap_pod(&apps[1]).await?;
    apps[1].wait_in_sync().await?;
    assert_eq!((bed.aws.members(leaver.arn()), actions_on(&bed, leaver, mark)), (kept, vec![]));

    // Another shard takes it up from its record, with no read.
    let _green = leader_with(&bed, "green", json!({"scope": scope("green"), "leader": {"leaseName": "green"}})).await?;
    assert!(leaver.is_in_sync() && apps[2].is_in_sync() && blue.is_leader().await);
    assert_eq!(actions_on(&bed, leaver, mark), [Action::RegisterTargets, Action::DeregisterTargets]);
    Ok(())
}
