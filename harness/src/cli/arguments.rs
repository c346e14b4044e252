//! Commands and flags.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::provision::Backend;

const EXIT_CODES: &str = "Exit codes:
  0    everything that ran passed
  1    a check failed
  2    bad input; nothing was started
  3    no verdict: a tool or cluster broke
  4    nothing ran
  130  interrupted (143 by SIGTERM)";

/// Finds out where GPU operands land on Kubernetes, why they don't, and who advertises the GPUs. It needs no GPU.
#[derive(Parser)]
#[command(name = "landfall", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run scenarios and write reports
    #[command(after_help = EXIT_CODES)]
    Run(Run),
    /// Report every problem in scenarios and the files that they name, without a cluster
    Lint(Input),
    /// Print the name of each scenario and variant that would run
    List(Input),
    /// Say what each backend lacks on this machine, and how to get it
    Doctor(Doctor),
    /// Remove the clusters that Landfall kept, or that outlived a killed run
    Clean,
}

#[derive(Args)]
pub struct Target {
    /// Where scenarios run
    #[arg(long, value_enum, default_value_t, env = "LANDFALL_BACKEND")]
    pub backend: Backend,
    /// The image of kind's nodes, in the place of the pinned kindest/node
    #[arg(long, value_name = "IMAGE", env = "LANDFALL_NODE_IMAGE")]
    pub node_image: Option<String>,
}

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    pub target: Target,
    /// A folder with the programs that Landfall would download [env: LANDFALL_BIN_DIR]
    #[arg(long, value_name = "DIR")]
    pub bin_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Input {
    /// Scenario files, or folders to search for them
    #[arg(default_value = "scenarios", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Only those whose SCENARIO/VARIANT name contains this text; repeat it for any of several
    #[arg(long, value_name = "TEXT")]
    pub filter: Vec<String>,
    /// Only those with this tag; repeat it for any of several
    #[arg(long)]
    pub tag: Vec<String>,
    /// Set a variable, over any other value for it
    #[arg(long, value_name = "NAME=VALUE")]
    pub var: Vec<String>,
    /// Set the variables in a YAML map
    #[arg(long, value_name = "FILE")]
    pub vars: Vec<PathBuf>,
    #[command(flatten)]
    pub target: Target,
    /// A folder with the programs that Landfall would download [env: LANDFALL_BIN_DIR]
    #[arg(long, value_name = "DIR")]
    pub bin_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub input: Input,
    /// Skip the rest once one scenario has not passed
    #[arg(long)]
    pub fail_fast: bool,
    /// Fail a scenario that the backend can't run, rather than skip it
    #[arg(long)]
    pub deny_skips: bool,
    /// Leave one cluster running: that of the first scenario that does not pass, or else of the last
    #[arg(long)]
    pub keep: bool,
    /// Where junit.xml, report.json and the evidence go
    #[arg(long, value_name = "DIR", default_value = "reports/latest")]
    pub report_dir: PathBuf,
    /// How many clusters run scenarios at once
    #[arg(long, short, value_name = "N", default_value = "1")]
    pub jobs: NonZeroUsize,
    /// Explain reproduced bugs as fully as failures
    #[arg(long, short)]
    pub verbose: bool,
}
