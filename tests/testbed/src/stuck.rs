//! Stops the main thread of a child process, and leaves its other threads running.
//!
//! A signal would stop them all, so this takes ptrace.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, bail};
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

const ADVICE: &str = "ptrace was refused. Set the sysctl kernel.yama.ptrace_scope to 0 or 1, allow ptrace in the \
                      container (docker run --cap-add SYS_PTRACE), and do not run under a debugger or strace";

/// A stopped thread, which goes on when this is dropped. Its process may be killed or dropped first.
#[derive(Debug)]
#[must_use = "the thread goes on when this is dropped"]
pub struct StuckThread {
    resume: mpsc::Sender<()>,
    /// The kernel takes requests about a traced thread only from the very thread that attached.
    tracer: Option<JoinHandle<()>>,
}

impl StuckThread {
    /// Returns once the thread has stopped. Nothing else may wait for the child meanwhile.
    pub(crate) fn stop(child: u32) -> Result<Self> {
        // A main thread's id is that of its process.
        let pid = Pid::from_raw(child.try_into()?);
        let (report, outcome) = mpsc::channel();
        let (resume, resumed) = mpsc::channel();
        let tracer = thread::spawn(move || match attach(pid) {
            Ok(intercepted) => {
                let _ = report.send(Ok(()));
                let _ = resumed.recv();
                // This fails only if the process has been killed.
                let _ = ptrace::detach(pid, intercepted);
            }
            Err(error) => {
                let _ = report.send(Err(error));
            }
        });
        let stuck = Self { resume, tracer: Some(tracer) };
        outcome.recv()??;
        Ok(stuck)
    }
}

impl Drop for StuckThread {
    fn drop(&mut self) {
        let _ = self.resume.send(());
        if let Some(tracer) = self.tracer.take() {
            let _ = tracer.join();
        }
    }
}

/// Stops the thread. Returns the signal that it was about to take, if any, which it must get when it goes on.
fn attach(pid: Pid) -> Result<Option<Signal>> {
    ptrace::seize(pid, ptrace::Options::empty()).context(ADVICE)?;
    ptrace::interrupt(pid).context("interrupting the main thread")?;
    // This only looks, so that an exit is left for the child's owner to collect.
    waitid(Id::Pid(pid), WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)?;
    // A stop must be collected here, or `Child::try_wait` would find it and take it for an exit.
    match waitid(Id::Pid(pid), WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG) {
        Ok(WaitStatus::PtraceEvent(_, signal, 0)) => Ok(Some(signal)),
        Ok(WaitStatus::PtraceEvent(..)) => Ok(None),
        other => bail!("the process ended before its main thread stopped ({other:?})"),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;
    use crate::Process;

    fn sleeper() -> Result<Process> {
        Process::spawn("sleeper", Command::new("sleep").arg("600"))
    }

    fn is_stopped(process: &Process) -> Result<bool> {
        Ok(fs::read_to_string(format!("/proc/{}/status", process.pid()))?.contains("tracing stop"))
    }

    #[tokio::test]
    async fn a_stop_is_no_exit_and_ends_with_its_guard() -> Result<()> {
        let process = sleeper()?;
        let stuck = process.stop_main_thread()?;
        assert!(is_stopped(&process)? && process.is_running());
        drop(stuck);
        assert!(!is_stopped(&process)? && process.is_running());
        process.terminate()?;
        assert_eq!(process.exited().await?.signal(), Some(Signal::SIGTERM as i32));
        Ok(())
    }

    #[test]
    fn a_process_can_be_dropped_while_it_is_stuck() -> Result<()> {
        let process = sleeper()?;
        let (pid, _stuck) = (process.pid(), process.stop_main_thread()?);
        drop(process);
        assert!(!fs::exists(format!("/proc/{pid}"))?);
        Ok(())
    }
}
