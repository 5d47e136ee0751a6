//! The commands that need no cluster.

use std::process::{Command, Output};

use crate::support::*;

fn run(arguments: &[&str], content: &[u8]) -> Result<Output> {
    let dir = tempfile::tempdir()?;
    std::fs::write(dir.path().join("c.yaml"), content)?;
    let mut command = Command::new(TGSYNC);
    command.args(arguments).current_dir(&dir).env_clear();
    Ok(command.env("HOME", dir.path()).env("AWS_EC2_METADATA_DISABLED", "true").output()?)
}

fn failure(arguments: &[&str], content: &[u8]) -> Result<String> {
    let output = run(arguments, content)?;
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    Ok(String::from_utf8(output.stderr)?)
}

const CHECK: &[&str] = &["config", "check", "c.yaml"];

#[test]
fn check_accepts_the_example_and_prints_what_it_read() -> Result<()> {
    assert!(run(CHECK, include_bytes!("../../config/tgsync.yaml"))?.status.success());
    let printed =
        run(&[CHECK, &["--print"]].concat(), b"\xef\xbb\xbfclusterName: x\r\naws: {batchSize: '7'}\r\n")?.stdout;
    assert!(String::from_utf8_lossy(&printed).contains("batchSize: 7\n"));
    assert!(run(CHECK, &printed)?.status.success());
    Ok(())
}

#[test]
fn check_and_run_name_the_file_line_key_and_fix() -> Result<()> {
    let config = b"clusterName: x\nleader:\n  leaseDurtion: 6s\n";
    let expected = "tgsync: c.yaml:3: leader.leaseDurtion: unknown key; did you mean leaseDuration?\n";
    assert_eq!(failure(CHECK, config)?, expected);
    assert_eq!(failure(&["run", "--config", "c.yaml"], config)?, expected);
    Ok(())
}

#[test]
fn files_that_are_no_config_are_refused_with_the_cause() -> Result<()> {
    assert!(failure(CHECK, &[b'#'; (1 << 20) + 1])?.contains("larger than 1 MiB"));
    assert!(failure(&["config", "check", "/dev/zero"], b"")?.contains("larger than 1 MiB"));
    assert!(failure(CHECK, b"\xff\xfec\0")?.contains("save it as UTF-8"));
    assert!(failure(&["config", "check", "absent.yaml"], b"")?.contains("absent.yaml: cannot be read"));
    assert!(!failure(CHECK, b"clusterName: x\n\"\\e[2J\": 1\n")?.contains('\u{1b}'));
    Ok(())
}

#[test]
fn run_without_a_cluster_says_how_to_give_one() -> Result<()> {
    assert!(failure(&["run", "--config", "c.yaml"], b"clusterName: x")?.contains("set KUBECONFIG"));
    Ok(())
}

#[test]
fn the_binding_crd_is_printed_only_on_request() -> Result<()> {
    let names = |arguments| -> Result<Vec<Value>> {
        let crds: Vec<Value> = serde_saphyr::from_multiple(&String::from_utf8(run(arguments, b"")?.stdout)?)?;
        Ok(crds.iter().map(|crd| crd["metadata"]["name"].clone()).collect())
    };
    assert_eq!(names(&["crds"])?, ["targetgroupsyncs.tgsync.dev"]);
    assert_eq!(
        names(&["crds", "--with-binding"])?,
        ["targetgroupsyncs.tgsync.dev", "targetgroupbindings.elbv2.k8s.aws"]
    );
    Ok(())
}
