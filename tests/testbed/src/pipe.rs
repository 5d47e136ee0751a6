//! A pipe that nobody reads, as when a node's log collector hangs.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Write};
use std::os::fd::AsRawFd;
use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};

/// Holds the reading end open, since a write would otherwise fail instead of blocking.
#[derive(Debug)]
pub struct UnreadPipe(PipeReader);

impl UnreadPipe {
    /// The pipe, and its writing end for a child.
    pub fn new() -> Result<(Self, Stdio)> {
        let (reader, writer) = io::pipe()?;
        Ok((Self(reader), writer.into()))
    }

    /// Leaves no room for even one byte. Linux only.
    pub fn fill(&self) -> Result<()> {
        // Opened anew, because a duplicate of the child's end would make that non-blocking too.
        let path = format!("/proc/self/fd/{}", self.0.as_raw_fd());
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = rustix::fs::open(&path, flags, Mode::empty()).with_context(|| format!("opening {path}"))?;
        let mut writer = File::from(opened);
        loop {
            match writer.write_all(b"\n") {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error).context("filling a pipe"),
            }
        }
    }
}
