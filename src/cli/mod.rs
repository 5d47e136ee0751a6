//! The command line.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Parser, Subcommand};

use crate::{api, config, daemon};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run one replica of the daemon
    Run {
        /// The YAML config file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Print the TargetGroupSync CRD, for `kubectl apply -f -`
    Crds {
        /// Add the TargetGroupBinding CRD, for a cluster that does not have it yet
        #[arg(long)]
        with_binding: bool,
    },
    /// Work with the config file
    #[command(subcommand)]
    Config(ConfigCommand),
}

#[derive(Subcommand)]
enum ConfigCommand {
    /// Check a config file without starting anything
    Check {
        file: PathBuf,
        /// Print the settings that it gives, defaults included
        #[arg(long)]
        print: bool,
    },
}

/// Runs the `tgsync` command with the process's arguments.
pub fn main() -> ExitCode {
    // An error only means that a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    match execute(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "tgsync: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> anyhow::Result<()> {
    let output = match command {
        Command::Run { config } => return daemon::run(config::load(&config)?),
        Command::Crds { with_binding } => serde_saphyr::to_string_multiple(&api::definitions(with_binding))?,
        Command::Config(ConfigCommand::Check { file, print }) => match (config::load(&file)?, print) {
            (config, true) => serde_saphyr::to_string(&config)?,
            (_, false) => "The config is valid.\n".into(),
        },
    };
    match io::stdout().write_all(output.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
