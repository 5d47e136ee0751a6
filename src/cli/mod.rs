//! The command line.

mod args;
mod detach;
mod discovery;
mod doctor;
mod exit;
mod explain;
mod installs;
mod leases;
mod neighbours;
mod output;
mod pause;
mod plan;
mod proposal;
mod replica;
mod resync;
mod session;
mod status;
mod survey;
mod wait;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use args::Common;
use clap::{CommandFactory, Parser, Subcommand};
use exit::Exit;
use output::Report;
use pause::Order;

use crate::{api, config, daemon, model::Name};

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
        /// Issue and renew the webhook's certificate, for the Service NAME in this pod's namespace, and have the two
        /// webhook configurations called NAME trust it [default: read webhook.certFile and webhook.keyFile]
        #[arg(long, value_name = "NAME", value_parser = args::service)]
        self_signed: Option<Name>,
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
    /// Show what a sync would register and deregister now. Needs no daemon, and writes nothing
    #[command(after_help = "Covers every namespace by default.\n\
                            Exits 2 if anything would change, or else 3 if a binding could not be evaluated.\n\
                            With -f it exits 3 if a binding would be held back, whatever else would change.")]
    Plan(plan::Args),
    /// Show the leader, and the bindings by state, worst first
    #[command(after_help = "Covers the context's namespace by default.\n\
                            Exits 3 if there is no leader, or a binding has failed, is braked, paused or unserved, or cannot serve.")]
    Status(status::Args),
    /// Say whether a binding serves and if not why, with each target and the recent decisions
    #[command(after_help = "Exits 3 if the binding could not be evaluated, and 4 if it does not exist.")]
    Explain(explain::Args),
    /// Wait until a binding's group matches its endpoints
    #[command(after_help = "Exits 3 after the timeout, 4 if the binding does not exist, and 5 if no leader serves it.")]
    Wait(wait::Args),
    /// Stop every write to AWS, for one binding or for all
    #[command(
        after_help = "Exits 3 if no leader confirms --all, 4 if the binding does not exist, and 5 if there is no install."
    )]
    Pause(pause::Args),
    /// End a pause
    #[command(
        after_help = "Exits 3 if another pause still holds, 4 if the binding does not exist, and 5 if there is no install."
    )]
    Resume(pause::Args),
    /// Make the leader read a binding's group again
    #[command(after_help = "Exits 3 if the binding is failing, 4 if it does not exist, and 5 if there is no leader.")]
    Resync(resync::Args),
    /// With the daemon stopped, take off the finalizers that nobody would serve
    #[command(after_help = "Covers every namespace by default, and removes no target.\n\
                            Exits 3 if something is left to do by hand, and 5 if tgsync is running or LBC would remove targets.")]
    Detach(detach::Args),
    /// Check the config, CRDs, RBAC, AWS access and LBC, and change nothing
    #[command(after_help = "Exits 3 if a check fails.")]
    Doctor(doctor::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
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
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) if error.use_stderr() && !keeps_clap_codes() => {
            let _ = error.print();
            return Exit::Usage.into();
        }
        Err(error) => error.exit(),
    };
    let exit = execute(command).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "tgsync: {}", output::clean(format_args!("{error:#}")));
        Exit::of(&error)
    });
    exit.into()
}

/// Whether a usage error exits with clap's usual 2. `plan` exits 2 when there are changes, so a command line that
/// may have been meant for it must not.
fn keeps_clap_codes() -> bool {
    std::env::args_os().nth(1).is_none_or(|first| ["run", "crds", "config"].iter().any(|name| first == *name))
}

fn execute(command: Command) -> anyhow::Result<Exit> {
    let text = match command {
        Command::Run { config, self_signed } => {
            return daemon::run(config::load(&config)?, self_signed).map(|()| Exit::Success);
        }
        Command::Plan(args) => return report(plan::run(&args), &args.common),
        Command::Explain(args) => return report(explain::run(&args), &args.common),
        Command::Status(args) => return report(status::run(&args), &args.common),
        Command::Wait(args) => return report(wait::run(&args), &args.common),
        Command::Pause(args) => return report(pause::run(&args, Order::Pause), &args.common),
        Command::Resume(args) => return report(pause::run(&args, Order::Resume), &args.common),
        Command::Resync(args) => return report(resync::run(&args), &args.common),
        Command::Detach(args) => return report(detach::run(&args), &args.common),
        Command::Doctor(args) => return report(doctor::run(&args), &args.common),
        Command::Crds { with_binding } => serde_saphyr::to_string_multiple(&api::definitions(with_binding))?,
        Command::Config(ConfigCommand::Check { file, print }) => {
            let config = config::load(&file)?;
            if print { serde_saphyr::to_string(&config)? } else { "The config is valid.\n".into() }
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
            String::from_utf8(script)?
        }
    };
    output::print(text.as_bytes())?;
    Ok(Exit::Success)
}

fn report<R: Report>(command: impl Future<Output = anyhow::Result<R>>, common: &Common) -> anyhow::Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let found = runtime.block_on(Box::pin(command));
    // A lookup of a host name that still hangs must not hold up the exit.
    runtime.shutdown_background();
    output::show(&found?, common.output)
}
