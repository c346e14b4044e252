//! Reading the input, and the commands that do no more: `lint` and `list`.

use std::collections::BTreeSet;

use super::arguments::{Chainsaw, Hints, Input, Lint, Machine};
use super::exit::Exit;
use crate::cluster::tools::ToolSource;
use crate::load;
use crate::model::plan::{Case, ClusterHints, Purpose};
use crate::report::shards::ShardId;
use crate::report::terminal::{print_problems, print_stderr, print_stdout};
use crate::util::text::{abbreviated_list, counted, joined, printable};
use crate::util::yaml::Problem;

impl Machine {
    pub fn tools(&self) -> ToolSource {
        ToolSource::from_env().with_bin_dir(self.bin_dir.as_deref())
    }

    pub fn has_own_binaries(&self) -> bool {
        self.target
            .backend
            .has_own_binaries(&self.tools(), self.target.node_image.as_deref())
    }
}

impl Hints {
    pub fn foreign(&self) -> Result<ClusterHints, Exit> {
        let profile = self
            .profile
            .as_deref()
            .map(load::profile)
            .transpose()
            .map_err(|problems| bad_input(&problems))?;
        Ok(ClusterHints {
            gpu_nodes: self.gpu_nodes.clone(),
            host_services: profile.unwrap_or_default().host_services,
        })
    }
}

pub fn bad_input(problems: &[Problem]) -> Exit {
    print_problems(problems);
    Exit::BadInput
}

pub struct Choice {
    pub cases: Vec<Case>,
    pub shard: ShardId,
    remarks: Vec<String>,
}

impl Choice {
    /// Tells the user what was left out.
    pub fn told(self) -> Self {
        self.remarks.iter().for_each(print_stderr);
        self
    }
}

impl Input {
    /// The cases that the flags choose. It says what is wrong with bad input, and why there are none.
    pub fn cases(&self, purpose: Purpose, has_own_binaries: bool) -> Result<Choice, Exit> {
        let choice = self.choose(
            load::suite(&self.request(purpose, has_own_binaries)),
            purpose,
            has_own_binaries,
        );
        choice
            .map(Choice::told)
            .map_err(|problems| bad_input(&problems))
    }

    pub fn request(&self, purpose: Purpose, has_own_binaries: bool) -> load::Request {
        let Chainsaw {
            cluster,
            config,
            test_file,
            values,
            set,
            set_string,
        } = self.chainsaw.clone();
        load::Request {
            chainsaw: load::ChainsawOptions {
                cluster,
                config,
                test_file,
                values,
                set,
                set_string,
            },
            paths: self.paths.clone(),
            vars: self.var.clone(),
            vars_files: self.vars.clone(),
            purpose,
            has_own_binaries,
        }
    }

    pub fn choose(
        &self,
        suite: load::Suite,
        purpose: Purpose,
        has_own_binaries: bool,
    ) -> Result<Choice, Vec<Problem>> {
        let minor = self
            .kubernetes
            .as_ref()
            .map(|text| crate::cluster::tools::kubernetes_minor(text, has_own_binaries))
            .transpose();
        let minor =
            minor.map_err(|message| vec![Problem::new(format!("--kubernetes: {message}"))])?;
        let mut all = suite.cases?;
        // A run tells only of what it leaves out.
        let told = suite
            .warnings
            .iter()
            .filter(|warning| purpose == Purpose::Either || warning.span.is_none());
        let mut remarks: Vec<String> = told
            .map(|warning| format!("{}\n", warning.render(true)))
            .collect();
        all.iter_mut()
            .filter(|case| case.cluster.kubernetes.is_none())
            .for_each(|case| case.cluster.kubernetes.clone_from(&minor));
        let (chosen, others): (Vec<Case>, Vec<Case>) =
            all.into_iter().partition(|case| self.chooses(case));
        remarks.extend(
            chosen
                .is_empty()
                .then(|| printable(&self.why_none(&others))),
        );
        let (number, of) = self.shard.map_or((1, 1), |shard| (shard.number, shard.of));
        let shard = ShardId::new(number, of, &chosen);
        let is_in_shard = |index: usize| index % of + 1 == number;
        let cases = chosen
            .into_iter()
            .enumerate()
            .filter(|(index, _)| is_in_shard(*index))
            .map(|(_, case)| case);
        Ok(Choice {
            cases: cases.collect(),
            shard,
            remarks,
        })
    }

    fn chooses(&self, case: &Case) -> bool {
        (self.filter.is_empty() || self.filter.iter().any(|text| case.title().contains(text)))
            && (self.tag.is_empty() || self.tag.iter().any(|tag| case.tags.contains(tag)))
    }

    fn why_none(&self, others: &[Case]) -> String {
        let tags: BTreeSet<&String> = others.iter().flat_map(|case| &case.tags).collect();
        if others.is_empty() {
            format!(
                "There is no scenario in {}.",
                joined(self.paths.iter().map(|path| path.display()), ", ")
            )
        } else if self.filter.is_empty() {
            format!(
                "No scenario has that tag. The tags are: {}",
                if tags.is_empty() {
                    "none".into()
                } else {
                    abbreviated_list(tags)
                }
            )
        } else {
            format!(
                "No scenario matches. There are: {}",
                abbreviated_list(others.iter().map(Case::title))
            )
        }
    }
}

pub fn lint(input: &Lint) -> Exit {
    with_cases(input, |cases| {
        let scenarios: BTreeSet<&String> = cases.iter().map(|case| &case.scenario).collect();
        print_stdout(format_args!(
            "No problems in {} ({} to run).",
            counted(scenarios.len(), "scenario"),
            cases.len()
        ));
    })
}

pub fn list(input: &Lint) -> Exit {
    with_cases(input, |cases| {
        cases
            .iter()
            .for_each(|case| print_stdout(printable(&case.title())))
    })
}

fn with_cases(input: &Lint, show: impl FnOnce(&[Case])) -> Exit {
    match input
        .input
        .cases(Purpose::Either, input.machine.has_own_binaries())
    {
        Ok(choice) if choice.cases.is_empty() => Exit::NothingRan,
        Ok(choice) => {
            show(&choice.cases);
            Exit::Passed
        }
        Err(exit) => exit,
    }
}
