//! Turns the flags that name and filter scenarios into the cases to run.

use std::collections::BTreeSet;

use super::arguments::{Chainsaw, Hints, Input, Machine};
use crate::cluster::tools::ToolSource;
use crate::load::{self, Request, Suite};
use crate::model::plan::{Case, ClusterHints, KubernetesVersions, Purpose};
use crate::report::shards::ShardId;
use crate::report::terminal::print_stderr;
use crate::util::text::{abbreviated_list, joined, printable};
use crate::util::yaml::Problem;

impl Machine {
    pub fn tools(&self) -> ToolSource {
        ToolSource::from_env().with_bin_dir(self.bin_dir.as_deref())
    }

    pub fn kubernetes_versions(&self) -> KubernetesVersions {
        self.target
            .backend
            .kubernetes_versions(&self.tools(), self.target.node_image.as_deref())
    }
}

impl Hints {
    /// Loads the profile that the flags name, if they name one.
    pub fn load(&self) -> Result<ClusterHints, Vec<Problem>> {
        let profile = self.profile.as_deref().map(load::profile).transpose()?;
        Ok(ClusterHints {
            gpu_nodes: self.gpu_nodes.clone(),
            host_services: profile.unwrap_or_default().host_services,
        })
    }
}

/// The cases that the flags select.
pub struct Selection {
    pub cases: Vec<Case>,
    pub shard: ShardId,
    /// Warnings, and why there are no cases if there are none.
    notes: Vec<String>,
}

impl Selection {
    pub fn print_notes(&self) {
        for note in &self.notes {
            print_stderr(note);
        }
    }
}

impl Input {
    /// Loads and selects the cases, and prints any notes about them.
    pub fn load(
        &self,
        purpose: Purpose,
        versions: KubernetesVersions,
    ) -> Result<Selection, Vec<Problem>> {
        let request = self.request(purpose, versions);
        let selection = self.select(load::suite(&request), &request)?;
        selection.print_notes();
        Ok(selection)
    }

    pub fn request(&self, purpose: Purpose, kubernetes_versions: KubernetesVersions) -> Request {
        let Chainsaw {
            cluster,
            config,
            test_file,
            values,
            set,
            set_string,
        } = self.chainsaw.clone();
        Request {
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
            kubernetes_versions,
        }
    }

    /// Applies `--kubernetes`, `--filter`, `--tag` and `--shard` to what `request` loaded.
    pub fn select(&self, suite: Suite, request: &Request) -> Result<Selection, Vec<Problem>> {
        let minor = self
            .kubernetes
            .as_ref()
            .map(|text| request.kubernetes_versions.parse_minor(text));
        let minor = minor
            .transpose()
            .map_err(|message| vec![Problem::new(format!("--kubernetes: {message}"))])?;
        let mut all = suite.cases?;
        for case in &mut all {
            case.is_strict |= self.strict;
            if self.allow_exec {
                case.allow_exec();
            }
            if case.cluster.kubernetes.is_none() {
                case.cluster.kubernetes.clone_from(&minor);
            }
        }

        // `lint` shows every warning. A run shows only those about something that it leaves out,
        // which are the ones without a place in a file.
        let mut notes: Vec<String> = suite
            .warnings
            .iter()
            .filter(|warning| request.purpose == Purpose::Either || warning.span.is_none())
            .map(|warning| format!("{}\n", warning.render(true)))
            .collect();
        let (selected, others): (Vec<Case>, Vec<Case>) =
            all.into_iter().partition(|case| self.matches(case));
        if selected.is_empty() {
            notes.push(printable(&self.why_none_match(&others)));
        }

        let (number, count) = self.shard.map_or((1, 1), |shard| (shard.number, shard.of));
        let shard = ShardId::new(number, count, &selected);
        let cases = selected
            .into_iter()
            .skip(number - 1)
            .step_by(count)
            .collect();
        Ok(Selection {
            cases,
            shard,
            notes,
        })
    }

    fn matches(&self, case: &Case) -> bool {
        (self.filter.is_empty() || self.filter.iter().any(|text| case.title().contains(text)))
            && (self.tag.is_empty() || self.tag.iter().any(|tag| case.tags.contains(tag)))
    }

    fn why_none_match(&self, cases: &[Case]) -> String {
        if cases.is_empty() {
            let paths = joined(self.paths.iter().map(|path| path.display()), ", ");
            return format!("There is no scenario in {paths}.");
        }
        if !self.filter.is_empty() {
            return format!(
                "No scenario matches. There are: {}",
                abbreviated_list(cases.iter().map(Case::title))
            );
        }
        let tags: BTreeSet<&String> = cases.iter().flat_map(|case| &case.tags).collect();
        let tags = if tags.is_empty() {
            "none".into()
        } else {
            abbreviated_list(tags)
        };
        format!("No scenario has that tag. The tags are: {tags}")
    }
}
