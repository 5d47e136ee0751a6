//! A child process that cannot outlive its handle or this process.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::wait::{self, Patience};

const TAIL_LINES: usize = 60;

/// A running program whose output goes to a log file. Dropping it kills the program.
#[derive(Debug)]
pub struct Process {
    name: String,
    pid: u32,
    log: NamedTempFile,
    children: Mutex<Children>,
}

#[derive(Debug)]
struct Children {
    program: Child,
    watchdog: Child,
}

impl Process {
    /// Starts `command` in its own process group, so that Ctrl-C reaches only its owner, which
    /// can then stop things in order. `name` appears in errors.
    pub fn spawn(name: &str, command: &mut Command) -> Result<Self> {
        Self::spawn_with_stderr(name, command, None)
    }

    /// Like [`Self::spawn`], but standard error goes to `stderr`, if given, and not to the log.
    pub(crate) fn spawn_with_stderr(name: &str, command: &mut Command, stderr: Option<Stdio>) -> Result<Self> {
        let log = NamedTempFile::with_prefix("tgsync-testbed-log-")?;
        let stderr = match stderr {
            Some(stderr) => stderr,
            None => log.as_file().try_clone()?.into(),
        };
        let mut program = command
            .stdin(Stdio::null())
            .stdout(log.as_file().try_clone()?)
            .stderr(stderr)
            .process_group(0)
            .spawn()
            .with_context(|| format!("starting {name} ({})", command.get_program().display()))?;
        let pid = program.id();
        let watchdog = watchdog(pid, log.path()).inspect_err(|_| reap(&mut program))?;
        Ok(Self { name: name.to_owned(), pid, log, children: Mutex::new(Children { program, watchdog }) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) -> Result<()> {
        self.signal(Signal::TERM)
    }

    /// Sends SIGKILL.
    pub fn kill(&self) -> Result<()> {
        self.signal(Signal::KILL)
    }

    /// Sends SIGSTOP.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Stops the main thread, and no other, until the guard is dropped. tgsync's engine runs on it.
    #[cfg(target_os = "linux")]
    pub fn stop_main_thread(&self) -> Result<crate::StuckThread> {
        // While the lock is held nobody else waits for the child, and so nobody takes the stop for an exit.
        let mut children = self.children();
        ensure!(children.status().is_none(), "{} has already exited", self.name);
        crate::StuckThread::stop(self.pid).with_context(|| format!("stopping the main thread of {}", self.name))
    }

    /// Waits for the program to end, for at most [`wait::TIMEOUT`].
    pub async fn exited(&self) -> Result<ExitStatus> {
        let patience = Patience::new(wait::TIMEOUT, format!("{} exits", self.name));
        loop {
            if let Some(status) = self.children().status() {
                return Ok(status);
            }
            patience.pause().await?;
        }
    }

    pub fn is_running(&self) -> bool {
        self.children().status().is_none()
    }

    /// Everything written to stdout and stderr so far.
    pub fn log(&self) -> String {
        match fs::read(self.log.path()) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => format!("(unreadable log: {error})"),
        }
    }

    pub fn log_path(&self) -> &Path {
        self.log.path()
    }

    /// The end of the log, under a heading that names the process.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
        format!("---- log of {} ----\n{tail}", self.name)
    }

    /// The most memory that was ever resident. Linux only.
    pub fn peak_rss_bytes(&self) -> Result<u64> {
        self.memory("VmHWM:")
    }

    /// The memory resident now. Linux only.
    pub fn rss_bytes(&self) -> Result<u64> {
        self.memory("VmRSS:")
    }

    /// User and system time of all threads. Linux only.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = self.proc_file("stat")?;
        // The command name may hold spaces; utime and stime are the 12th and 13th fields after it.
        let (_, fields) = stat.rsplit_once(')').context("malformed stat file")?;
        let times = fields.split_whitespace().skip(11).take(2);
        let ticks = times.map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        Ok(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
    }

    /// To the nanosecond, but without the threads that have ended.
    pub fn cpu_time_of_threads(&self) -> Result<Duration> {
        let mut total = Duration::ZERO;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.pid()))? {
            let stats = std::fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
            total += Duration::from_nanos(stats.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or_default());
        }
        Ok(total)
    }

    pub fn open_descriptors(&self) -> Result<usize> {
        Ok(std::fs::read_dir(format!("/proc/{}/fd", self.pid()))?.count())
    }

    /// One pause in a wait on this process. Fails at once if it has died, and quotes its log.
    pub(crate) async fn pause(&self, patience: &Patience) -> Result<()> {
        if let Some(status) = self.children().status() {
            bail!("{} ended with {status}\n{}", self.name, self.log_tail());
        }
        match patience.pause().await {
            Ok(()) => Ok(()),
            Err(timeout) => bail!("{timeout}\n{}", self.log_tail()),
        }
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        // While the lock is held nobody reaps the child, so its id cannot be reused.
        let mut children = self.children();
        ensure!(children.status().is_none(), "{} has already exited", self.name);
        Ok(kill_process(Pid::from_child(&children.program), signal)?)
    }

    fn memory(&self, key: &str) -> Result<u64> {
        let status = self.proc_file("status")?;
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"))
            .with_context(|| format!("{} reports no {key}", self.name))?;
        Ok(value.trim().parse::<u64>()? * 1024)
    }

    fn proc_file(&self, file: &str) -> Result<String> {
        ensure!(self.is_running(), "{} has already exited", self.name);
        let path = format!("/proc/{}/{file}", self.pid);
        fs::read_to_string(&path).with_context(|| format!("reading {path}"))
    }

    fn children(&self) -> MutexGuard<'_, Children> {
        self.children.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Children {
    fn status(&mut self) -> Option<ExitStatus> {
        let status = self.program.try_wait().ok()??;
        // The program's id is now free for reuse, so nothing may aim at it any longer.
        reap(&mut self.watchdog);
        Some(status)
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        reap(&mut self.watchdog);
        reap(&mut self.program);
    }
}

/// A shell that kills `pid` when its stdin closes, which the kernel does however this process
/// ends. Unlike a parent-death signal it is portable, and not tied to the spawning thread.
fn watchdog(pid: u32, log: &Path) -> Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", r#"read -r _; kill -9 "$1"; rm -f "$2""#, "watchdog"])
        .arg(pid.to_string())
        .arg(log)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .context("starting a watchdog")
}

fn reap(child: &mut Child) {
    // Both fail only if the child is already gone.
    let _ = child.kill();
    let _ = child.wait();
}
