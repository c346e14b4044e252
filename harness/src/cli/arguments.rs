//! The commands and flags of `landfall`.
//!
//! clap turns the doc comments here into the `--help` text, and the field names into flags, so a
//! change to either is a change that users see.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;

use crate::cluster::backend::BackendType;
use crate::k8s::selector::Selector;
use crate::model::plan::Vendor;

const CHAINSAW_HEADING: &str = "Chainsaw Tests";
const GITOPS_HEADING: &str = "GitOps";
const EXIT_CODES: &str = "Exit codes:
  0    everything that ran passed
  1    a check failed
  2    bad input; nothing was started
  3    no verdict: a tool or cluster broke
  4    nothing ran
  130  interrupted (143 by SIGTERM, 129 by SIGHUP)";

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
    /// Install a chart, a GitOps repository, a bundle or manifests on a typical cluster of each provider, and look for likely mistakes
    #[command(after_help = EXIT_CODES)]
    Try(Try),
    /// Say what a change to any of those does to the nodes: what restarts, what is lost, and how the GPUs change
    #[command(after_help = EXIT_CODES)]
    Diff(Diff),
    /// Judge a real cluster, a dump or an AICR snapshot by scenarios that only expect. It never writes
    #[command(after_help = EXIT_CODES)]
    Check(Check),
    /// Show where each workload may land on a real cluster or a dump, and why not elsewhere
    Explain(Explain),
    /// Turn a real cluster or a dump into a scenario that replays it
    Capture(Capture),
    /// Join the reports of a lane's shards, and say what has changed since an earlier run
    Merge(Merge),
    /// Report every problem in scenarios and the files that they name, without a cluster
    Lint(Lint),
    /// Print the name of each scenario and variant that would run
    List(Lint),
    /// Write a starter suite that passes
    Init(Init),
    /// Print the JSON Schema of scenarios, for an editor
    Schema(Schema),
    /// Print a shell's completions of this command
    Completions(Completions),
    /// Say what each backend lacks on this machine, and how to get it
    Doctor(Machine),
    /// Remove the clusters that Landfall kept, or that outlived a killed run
    Clean,
}

#[derive(Args)]
pub struct Init {
    /// Where it goes. No file is overwritten
    #[arg(default_value = ".", value_name = "DIR")]
    pub folder: PathBuf,
}

#[derive(Args)]
pub struct Schema {
    /// Print the schema of report.json instead
    #[arg(long)]
    pub report: bool,
}

#[derive(Args)]
pub struct Completions {
    pub shell: Shell,
}

#[derive(Args)]
pub struct Target {
    /// Where scenarios run
    #[arg(long, value_enum, default_value_t, env = "LANDFALL_BACKEND")]
    pub backend: BackendType,
    /// The image of kind's nodes, instead of the pinned kindest/node
    #[arg(long, value_name = "IMAGE", env = "LANDFALL_NODE_IMAGE")]
    pub node_image: Option<String>,
}

#[derive(Args)]
pub struct Machine {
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
    /// The minor version of Kubernetes, for the scenarios that name none
    #[arg(long, value_name = "MINOR")]
    pub kubernetes: Option<String>,
    /// Take each scenario to be the whole cluster, and assume nothing outside it
    #[arg(long)]
    pub strict: bool,
    /// Let a helmfile run its repository's own commands, such as hooks
    #[arg(long)]
    pub allow_exec: bool,
    /// Only the Ith of N even parts, such as 1/4
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    #[command(flatten)]
    pub chainsaw: Chainsaw,
}

#[derive(Args, Clone)]
pub struct Chainsaw {
    /// Their cluster: a Cluster file, a kind config or a dump of Nodes. By default one worker
    #[arg(long, value_name = "FILE", help_heading = CHAINSAW_HEADING)]
    pub cluster: Option<PathBuf>,
    /// A Configuration; by default the nearest .chainsaw.yaml
    #[arg(long, value_name = "FILE", help_heading = CHAINSAW_HEADING)]
    pub config: Option<PathBuf>,
    /// The name of their files in a folder, instead of chainsaw-test
    #[arg(long, value_name = "NAME", help_heading = CHAINSAW_HEADING)]
    pub test_file: Option<String>,
    /// A file of $values; repeat it for more
    #[arg(long, value_name = "FILE", help_heading = CHAINSAW_HEADING)]
    pub values: Vec<PathBuf>,
    /// One of $values
    #[arg(long, value_name = "KEY=VALUE", help_heading = CHAINSAW_HEADING)]
    pub set: Vec<String>,
    /// One of $values, as text
    #[arg(long, value_name = "KEY=VALUE", help_heading = CHAINSAW_HEADING)]
    pub set_string: Vec<String>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub machine: Machine,
    /// The context of --backend existing. kubectl's current one is never taken
    #[arg(long, value_name = "NAME", env = "LANDFALL_CONTEXT")]
    pub context: Option<String>,
    /// The kubeconfig that has that context; by default kubectl's
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    pub hints: Hints,
    /// Skip the rest once one scenario has not passed
    #[arg(long)]
    pub fail_fast: bool,
    /// Fail a scenario that the backend can't run, rather than skip it
    #[arg(long)]
    pub deny_skips: bool,
    /// Leave one cluster running: that of the first scenario that does not pass, or else of the last
    #[arg(long)]
    pub keep: bool,
    /// Where the reports and the evidence go
    #[arg(long, value_name = "DIR", default_value = "reports/latest")]
    pub report_dir: PathBuf,
    /// How many clusters run scenarios at once; by default one for every two cores, if the suite is large enough
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Keep the cluster, and whenever a file is saved run again what it affects
    #[arg(long, short, conflicts_with_all = ["keep", "fail_fast"])]
    pub watch: bool,
    /// Write Helm values that cure what fails to this file, and prove them by running again
    #[arg(long, value_name = "FILE", conflicts_with_all = ["keep", "watch", "fail_fast"])]
    pub fix: Option<PathBuf>,
    /// Explain reproduced bugs as fully as failures
    #[arg(long, short)]
    pub verbose: bool,
}

#[derive(Args)]
pub struct Lint {
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub machine: Machine,
}

#[derive(Clone, Copy)]
pub struct Shard {
    /// Counted from 1.
    pub number: usize,
    pub of: usize,
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((number, of)) = text.split_once('/')
            && let Ok(number) = number.parse::<usize>()
            && let Ok(of) = of.parse::<usize>()
            && (1..=of).contains(&number)
        {
            return Ok(Self { number, of });
        }
        Err("write I/N, with I from 1 to N".into())
    }
}

/// The cluster to read.
#[derive(Args)]
pub struct Origin {
    /// A dump from `kubectl get -o yaml|json`, a folder of them, an AICR snapshot, or - for standard input
    #[arg(long, value_name = "PATH", conflicts_with_all = ["context", "kubeconfig"])]
    pub from: Vec<PathBuf>,
    /// The context of a live cluster; by default kubectl's current one
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The kubeconfig; by default kubectl's
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    pub hints: Hints,
}

/// What the user knows of a cluster that Landfall did not make.
#[derive(Args)]
pub struct Hints {
    /// On a real cluster, the nodes that `gpu` means, instead of those with a provider's, NFD's or the operator's label
    #[arg(long, value_name = "SELECTOR")]
    pub gpu_nodes: Option<Selector>,
    /// A real cluster's provider, or the file of its profile, which tells where a plugin is part of the node
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
}

#[derive(Args)]
pub struct Try {
    /// What to install, in order: a chart (folder, archive, URL, or name in --repo), Argo CD's or Flux's files, a helmfile, an AICR bundle, a kustomization, or manifests
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<String>,
    /// Write Helm values that cure what fails to this file, and prove them by running again
    #[arg(long, value_name = "FILE")]
    pub fix: Option<PathBuf>,
    /// Write the scenarios to this folder, to be edited and run again
    #[arg(long, value_name = "DIR")]
    pub save: Option<PathBuf>,
    #[command(flatten)]
    pub options: StackOptions,
}

#[derive(Args)]
pub struct Diff {
    /// BEFORE and AFTER, each anything that `try` takes. With --base, what to install, in order
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<String>,
    /// Take BEFORE from this Git commit or branch, with its version of each file of values
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// A file of values for BEFORE only, over those of --values
    #[arg(long, value_name = "FILE")]
    pub before_values: Vec<PathBuf>,
    /// A file of values for AFTER only, over those of --values
    #[arg(long, value_name = "FILE")]
    pub after_values: Vec<PathBuf>,
    /// The chart's version for BEFORE only
    #[arg(long, value_name = "VERSION")]
    pub before_version: Option<String>,
    /// The chart's version for AFTER only
    #[arg(long, value_name = "VERSION")]
    pub after_version: Option<String>,
    #[arg(
        long,
        short,
        value_enum,
        default_value = "text",
        help = "The form of the output"
    )]
    pub output: DiffFormat,
    #[command(flatten)]
    pub options: StackOptions,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DiffFormat {
    Text,
    Markdown,
    Json,
}

/// The flags that `try` and `diff` share.
#[derive(Args)]
pub struct StackOptions {
    /// A file of values for the chart; repeat it for more
    #[arg(long, short = 'f', value_name = "FILE")]
    pub values: Vec<PathBuf>,
    /// A value for the chart, as Helm spells it; repeat it for more
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// The chart's repository
    #[arg(long, value_name = "URL")]
    pub repo: Option<String>,
    /// The chart's version in its repository
    #[arg(long)]
    pub version: Option<String>,
    /// Where it is installed. For a chart and the operator's operands, the default is gpu-operator
    #[arg(long, short)]
    pub namespace: Option<String>,
    /// Manifests to apply first, such as the CRDs or the quota that it needs; repeat it for more
    #[arg(long, value_name = "PATH")]
    pub before: Vec<PathBuf>,
    /// Only on these providers, or files of profiles; by default on all that are built in
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub profile: Vec<String>,
    /// Your own nodes instead: a Cluster file, a kind config, a dump of Nodes, or a capture with its workloads
    #[arg(long, value_name = "FILE", conflicts_with_all = ["profile", "vendor"])]
    pub cluster: Option<PathBuf>,
    /// The GPU Operator to model for a ClusterPolicy; by default the chart's, or else the newest
    #[arg(long, value_name = "VERSION")]
    pub operator_version: Option<String>,
    /// Whose GPUs the GPU nodes have; by default those that the input is for
    #[arg(long, value_parser = Vendor::ALL.map(Vendor::name))]
    pub vendor: Option<String>,
    /// Assume nothing that the input lacks, such as another add-on's CRDs or a Secret
    #[arg(long)]
    pub strict: bool,
    /// Where the reports and the evidence go
    #[arg(long, value_name = "DIR", default_value = "reports/latest")]
    pub report_dir: PathBuf,
    #[command(flatten)]
    pub machine: Machine,
    /// The repository, which every Git source stands for; by default the checkout that holds PATH
    #[arg(long, value_name = "DIR", help_heading = GITOPS_HEADING)]
    pub root: Option<PathBuf>,
    /// A local chart to use instead of pulling NAME, or NAME@VERSION; repeat it for more
    #[arg(long, value_name = "NAME=PATH", value_parser = split_assignment, help_heading = GITOPS_HEADING)]
    pub chart: Vec<(String, String)>,
    /// Only the releases and Applications whose names match; repeat it for any of several
    #[arg(long, value_name = "GLOB", value_delimiter = ',', help_heading = GITOPS_HEADING)]
    pub only: Vec<String>,
    /// A variable that the repository keeps encrypted or elsewhere; repeat it for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = split_assignment, help_heading = GITOPS_HEADING)]
    pub var: Vec<(String, String)>,
    /// helmfile's environment
    #[arg(long, value_name = "NAME", help_heading = GITOPS_HEADING)]
    pub environment: Option<String>,
    /// Let a helmfile run its repository's own commands, such as hooks
    #[arg(long, help_heading = GITOPS_HEADING)]
    pub allow_exec: bool,
}

fn split_assignment(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
    parts
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("it needs a name, then `=`")
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub origin: Origin,
    /// Where the reports go
    #[arg(long, value_name = "DIR", default_value = "reports/latest")]
    pub report_dir: PathBuf,
}

#[derive(Args)]
pub struct Explain {
    /// NAME, KIND/NAME or NAMESPACE/KIND/NAME, to be explained in full
    pub workload: Option<String>,
    #[command(flatten)]
    pub origin: Origin,
    #[arg(
        long,
        short,
        value_enum,
        default_value = "table",
        help = "The form of the output"
    )]
    pub output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(Args)]
pub struct Capture {
    #[command(flatten)]
    pub origin: Origin,
    /// A new folder for the scenario
    #[arg(long, short, value_name = "DIR")]
    pub output: PathBuf,
    /// Rename the nodes too
    #[arg(long)]
    pub anonymize: bool,
}

#[derive(Args)]
pub struct Merge {
    /// Holds LEG/I/report.json for each shard, and gets junit.xml, report.json and summary.md
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// A leg that must be there; repeat it for each
    #[arg(long, required = true)]
    pub leg: Vec<String>,
    /// How many shards each leg must have
    #[arg(long, value_name = "N", default_value = "1")]
    pub shards: NonZeroUsize,
    /// Globs on LEG/SCENARIO/VARIANT, one to a line; any other skip is a failure
    #[arg(long, value_name = "FILE")]
    pub expected_skips: Option<PathBuf>,
    /// An earlier merged report.json to compare with
    #[arg(long, value_name = "FILE")]
    pub earlier: Option<PathBuf>,
}
