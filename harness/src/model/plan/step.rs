//! What a case does, in order.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use strum::{IntoStaticStr, VariantArray};

use super::{
    Chart, Check, ControllerPlan, HelmPlan, NodePlan, NodeSet, OperatorPlan, Program, WorkloadSet,
};
use crate::k8s::labels::{validate_key, validate_value};
use crate::k8s::manifest::Manifest;
use crate::k8s::taint::{Effect, Taint};

#[derive(Debug, Clone)]
pub struct Step {
    pub action: Action,
    /// `file:line`.
    pub location: String,
}

#[derive(Debug, Clone)]
pub enum Action {
    Apply(Manifests),
    /// Applies those of the objects that the cluster takes as yet.
    TryApply(Manifests),
    Helm(HelmPlan),
    Bundle(Vec<Action>),
    /// A bundle in the scratch folder, which is read when its step comes.
    GeneratedBundle(PathBuf),
    GpuOperator(OperatorPlan),
    Controller(ControllerPlan),
    AddNodes(Vec<NodePlan>),
    EditNodes(NodeEdit),
    Delete(Deletion),
    RefreshDevices(WorkloadSet),
    Run {
        script: String,
        folder: PathBuf,
    },
    Chainsaw(Vec<super::chainsaw::Test>),
    Expect(Vec<Check>),
}

/// The steps that a scenario can have. A variant's name in camelCase is its key in the file.
#[derive(Debug, Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "camelCase")]
pub enum StepKind {
    Apply,
    Helm,
    Bundle,
    GpuOperator,
    Controller,
    Node,
    Delete,
    RefreshDevices,
    Run,
    /// Loading replaces it with the steps of its file, so no [`Action`] has this kind.
    Include,
    Chainsaw,
    Expect,
}

impl StepKind {
    /// The step's key in a scenario, such as `gpuOperator`.
    pub fn keyword(self) -> &'static str {
        self.into()
    }
}

/// Something on disk that another program reads while a step runs. The plan does not hold it.
pub enum ExternalInput<'a> {
    /// A chart's folder or archive.
    Chart(&'a Path),
    /// A folder with a kustomization.
    Kustomization(&'a Path),
    /// A script or an argument, whose words may name files in `folder`.
    CommandLine { text: &'a str, folder: &'a Path },
}

impl Action {
    pub fn kind(&self) -> StepKind {
        match self {
            Self::Apply(_) | Self::TryApply(_) => StepKind::Apply,
            Self::Helm(_) => StepKind::Helm,
            Self::Bundle(_) | Self::GeneratedBundle(_) => StepKind::Bundle,
            Self::GpuOperator(_) => StepKind::GpuOperator,
            Self::Controller(_) => StepKind::Controller,
            Self::AddNodes(_) | Self::EditNodes(_) => StepKind::Node,
            Self::Delete(_) => StepKind::Delete,
            Self::RefreshDevices(_) => StepKind::RefreshDevices,
            Self::Run { .. } => StepKind::Run,
            Self::Chainsaw(_) => StepKind::Chainsaw,
            Self::Expect(_) => StepKind::Expect,
        }
    }

    pub fn keyword(&self) -> &'static str {
        self.kind().keyword()
    }

    /// Whether Landfall runs Helm for it.
    pub fn needs_helm(&self) -> bool {
        match self {
            Self::Helm(_) | Self::Bundle(_) | Self::GeneratedBundle(_) => true,
            Self::Apply(_)
            | Self::TryApply(_)
            | Self::GpuOperator(_)
            | Self::Controller(_)
            | Self::AddNodes(_)
            | Self::EditNodes(_)
            | Self::Delete(_)
            | Self::RefreshDevices(_)
            | Self::Run { .. }
            | Self::Chainsaw(_)
            | Self::Expect(_) => false,
        }
    }

    /// What `--watch` has to follow for it, besides the files that were loaded.
    pub fn external_inputs(&self) -> Vec<ExternalInput<'_>> {
        let mut inputs = Vec::new();
        match self {
            Self::Apply(manifests) => {
                let folders = manifests.kustomizations.iter();
                inputs.extend(folders.map(|folder| ExternalInput::Kustomization(folder)));
            }
            Self::Helm(plan) => {
                if let Some(Chart::Local(chart)) = &plan.chart {
                    inputs.push(ExternalInput::Chart(chart));
                }
            }
            Self::Bundle(actions) => inputs.extend(actions.iter().flat_map(Self::external_inputs)),
            Self::Controller(plan) => {
                let (Program::Command(program) | Program::Image(program)) = &plan.program;
                for text in plan.arguments.iter().chain([program]) {
                    inputs.push(ExternalInput::CommandLine {
                        text,
                        folder: &plan.folder,
                    });
                }
            }
            Self::Run { script, folder } => inputs.push(ExternalInput::CommandLine {
                text: script,
                folder,
            }),
            Self::Chainsaw(tests) => {
                for test in tests {
                    for text in test.command_lines() {
                        inputs.push(ExternalInput::CommandLine {
                            text,
                            folder: &test.folder,
                        });
                    }
                }
            }
            Self::TryApply(_)
            | Self::GeneratedBundle(_)
            | Self::GpuOperator(_)
            | Self::AddNodes(_)
            | Self::EditNodes(_)
            | Self::Delete(_)
            | Self::RefreshDevices(_)
            | Self::Expect(_) => {}
        }
        inputs
    }
}

#[derive(Debug, Clone, Default)]
pub struct Manifests {
    /// Shared, because the variants of a scenario mostly name the same files.
    pub objects: Vec<std::sync::Arc<Manifest>>,
    /// Paths and globs below the scratch folder, which are read when their step comes.
    pub generated: Vec<String>,
    /// Folders with a kustomization, which are built when their step comes.
    pub kustomizations: Vec<PathBuf>,
    /// For the generated files and the kustomizations; `objects` have had theirs.
    pub replacements: Replacements,
    /// For objects that name none.
    pub namespace: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Deletion {
    pub workloads: Option<WorkloadSet>,
    pub pods_of: Option<WorkloadSet>,
    pub manifests: Manifests,
}

#[derive(Debug, Clone)]
pub struct NodeEdit {
    pub nodes: NodeSet,
    pub labels: Vec<LabelEdit>,
    pub taints: Vec<TaintEdit>,
    pub cordon: Option<bool>,
    pub remove: bool,
}

/// `key=value`, or `key-` to remove it.
#[derive(Debug, Clone, PartialEq)]
pub struct LabelEdit {
    pub key: String,
    pub value: Option<String>,
}

impl FromStr for LabelEdit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = match (text.split_once('='), text.strip_suffix('-')) {
            (Some((key, value)), _) => (key, Some(value)),
            (None, Some(key)) => (key, None),
            (None, None) => return Err(format!("`{text}` is neither `key=value` nor `key-`")),
        };
        validate_key(key).and(value.map_or(Ok(()), validate_value))?;
        Ok(Self {
            key: key.into(),
            value: value.map(String::from),
        })
    }
}

/// `key=value:Effect`, or `key-` or `key:Effect-` to remove it.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum TaintEdit {
    Add(Taint),
    Remove { key: String, effect: Option<Effect> },
}

impl TaintEdit {
    /// Whether the node's taint has to go for it.
    pub fn removes(&self, taint: &Taint) -> bool {
        match self {
            Self::Add(new) => new.replaces(taint),
            Self::Remove { key, effect } => {
                taint.key == *key && effect.is_none_or(|effect| effect == taint.effect)
            }
        }
    }
}

impl FromStr for TaintEdit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_suffix('-') {
            None => text.parse().map(Self::Add),
            Some(key) if !key.contains(':') => validate_key(key).map(|()| Self::Remove {
                key: key.into(),
                effect: None,
            }),
            Some(taint) => taint.parse().map(|taint: Taint| Self::Remove {
                key: taint.key,
                effect: Some(taint.effect),
            }),
        }
    }
}

/// Placeholders in manifests, and what stands for them.
#[derive(Debug, Clone, Default)]
pub struct Replacements {
    /// The longest placeholder comes first, so that one may begin with another.
    pairs: Vec<(String, String)>,
    unmatched: Vec<String>,
}

impl Replacements {
    pub fn new(mut pairs: Vec<(String, String)>) -> Self {
        pairs.sort_by_key(|(from, _)| std::cmp::Reverse(from.len()));
        Self {
            unmatched: pairs.iter().map(|(from, _)| from.clone()).collect(),
            pairs,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    /// The placeholders that no text so far has held.
    pub fn unmatched(&self) -> &[String] {
        &self.unmatched
    }

    /// Replaces in one pass, so that no replacement is replaced again.
    pub fn apply(&mut self, mut text: &str) -> String {
        let mut result = String::with_capacity(text.len());
        while let Some(next) = text.chars().next() {
            let pair = self
                .pairs
                .iter()
                .find(|(from, _)| text.starts_with(from.as_str()));
            match pair {
                Some((from, to)) => {
                    result.push_str(to);
                    self.unmatched.retain(|own| own != from);
                }
                None => result.push(next),
            }
            text = &text[pair.map_or(next.len_utf8(), |(from, _)| from.len())..];
        }
        result
    }
}
