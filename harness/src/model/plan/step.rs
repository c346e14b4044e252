//! The steps of a case, which run in order, and the data that each kind of step needs.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::chainsaw::Test;
use super::{
    Chart, Check, ControllerPlan, GitOpsPlan, HelmPlan, NodeGroups, NodeSet, OperatorPlan, Program,
    SyncPlan, WorkloadSet,
};
use crate::k8s::labels::{validate_key, validate_value};
use crate::k8s::manifest::Manifest;
use crate::k8s::taint::{Effect, Taint};

/// One step of a case.
#[derive(Debug, Clone)]
pub struct Step {
    pub action: Action,
    /// The step's `file:line`.
    pub location: String,
}

/// What a step does. `docs/scenarios.md` describes each.
#[derive(Debug, Clone)]
pub enum Action {
    Apply(Manifests),
    /// Applies the objects that the cluster accepts so far. A later action applies the rest.
    TryApply(Manifests),
    /// Applies those of a capture's objects that the cluster lacks, as what was there already.
    Background(Manifests),
    Helm(HelmPlan),
    Bundle(Vec<Action>),
    GitOps(GitOpsPlan),
    /// Only a part of a repository has this action.
    Sync(SyncPlan),
    GpuOperator(OperatorPlan),
    Controller(ControllerPlan),
    AddNodes(NodeGroups),
    EditNodes(NodeEdit),
    Delete(Deletion),
    RefreshDevices(WorkloadSet),
    Run {
        script: String,
        folder: PathBuf,
    },
    Chainsaw(Vec<Test>),
    Expect {
        checks: Vec<Check>,
        /// Whether checks that fail are judged again, until they hold or the timeout is over.
        waits: bool,
    },
}

/// The steps that a scenario can have. A variant's name in camelCase is its key in the file.
#[derive(Debug, Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "camelCase")]
pub enum StepKind {
    Apply,
    Helm,
    Bundle,
    Gitops,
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
    /// A GitOps repository.
    Repository(&'a GitOpsPlan),
    /// A script or an argument, whose words may name files in `folder`.
    CommandLine { text: &'a str, folder: &'a Path },
}

impl Action {
    pub fn kind(&self) -> StepKind {
        match self {
            Self::Apply(_) | Self::TryApply(_) | Self::Background(_) => StepKind::Apply,
            Self::Helm(_) => StepKind::Helm,
            Self::Bundle(_) => StepKind::Bundle,
            Self::GitOps(plan) if plan.is_bundle => StepKind::Bundle,
            Self::GitOps(_) | Self::Sync(_) => StepKind::Gitops,
            Self::GpuOperator(_) => StepKind::GpuOperator,
            Self::Controller(_) => StepKind::Controller,
            Self::AddNodes(_) | Self::EditNodes(_) => StepKind::Node,
            Self::Delete(_) => StepKind::Delete,
            Self::RefreshDevices(_) => StepKind::RefreshDevices,
            Self::Run { .. } => StepKind::Run,
            Self::Chainsaw(_) => StepKind::Chainsaw,
            Self::Expect { .. } => StepKind::Expect,
        }
    }

    pub fn keyword(&self) -> &'static str {
        self.kind().keyword()
    }

    /// Whether Landfall runs Helm for it.
    pub fn needs_helm(&self) -> bool {
        match self {
            Self::Helm(_) | Self::Bundle(_) | Self::GitOps(_) | Self::Sync(_) => true,
            Self::Apply(_)
            | Self::TryApply(_)
            | Self::Background(_)
            | Self::GpuOperator(_)
            | Self::Controller(_)
            | Self::AddNodes(_)
            | Self::EditNodes(_)
            | Self::Delete(_)
            | Self::RefreshDevices(_)
            | Self::Run { .. }
            | Self::Chainsaw(_)
            | Self::Expect { .. } => false,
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
            Self::GitOps(plan) => {
                inputs.push(ExternalInput::Repository(plan));
                inputs.extend(
                    plan.charts
                        .values()
                        .map(|chart| ExternalInput::Chart(chart)),
                );
            }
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
            | Self::Background(_)
            | Self::Sync(_)
            | Self::GpuOperator(_)
            | Self::AddNodes(_)
            | Self::EditNodes(_)
            | Self::Delete(_)
            | Self::RefreshDevices(_)
            | Self::Expect { .. } => {}
        }
        inputs
    }
}

/// The objects that a step applies or deletes.
#[derive(Debug, Clone, Default)]
pub struct Manifests {
    /// The objects that were read at load time. They are shared, because the variants of a
    /// scenario mostly name the same files.
    pub objects: Vec<Arc<Manifest>>,
    /// Paths and globs below the scratch folder, which are read when the step runs.
    pub generated: Vec<String>,
    /// Folders with a kustomization, which are built when the step runs.
    pub kustomizations: Vec<PathBuf>,
    /// The replacements for the generated files and the kustomizations. They have already been
    /// made in `objects`.
    pub replacements: Replacements,
    /// The namespace for objects that name none.
    pub namespace: Option<String>,
    /// Whether `namespace` has to exist, instead of being created.
    pub requires_namespace: bool,
}

/// What a `delete` step deletes.
#[derive(Debug, Clone, Default)]
pub struct Deletion {
    pub workloads: Option<WorkloadSet>,
    /// The workloads whose pods are deleted. The workloads themselves stay.
    pub pods_of: Option<WorkloadSet>,
    pub manifests: Manifests,
}

/// The changes that a `node` step makes to nodes that are already in the cluster.
#[derive(Debug, Clone)]
pub struct NodeEdit {
    pub nodes: NodeSet,
    pub labels: Vec<LabelEdit>,
    pub taints: Vec<TaintEdit>,
    /// Whether to cordon or uncordon the nodes. `None` leaves them as they are.
    pub cordon: Option<bool>,
    /// Whether to delete the nodes instead of changing them.
    pub remove: bool,
}

/// A change to a label, written as for `kubectl label`: `key=value`, or `key-` to remove it.
#[derive(Debug, Clone, PartialEq)]
pub struct LabelEdit {
    pub key: String,
    /// The new value. `None` removes the label.
    pub value: Option<String>,
}

impl FromStr for LabelEdit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some((key, value)) = text.split_once('=') {
            validate_key(key)?;
            validate_value(value)?;
            return Ok(Self {
                key: key.into(),
                value: Some(value.into()),
            });
        }

        let Some(key) = text.strip_suffix('-') else {
            return Err(format!("`{text}` is neither `key=value` nor `key-`"));
        };
        validate_key(key)?;
        Ok(Self {
            key: key.into(),
            value: None,
        })
    }
}

/// A change to a node's taints, written as for `kubectl taint`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum TaintEdit {
    /// Written as `key=value:Effect`.
    Add(Taint),
    /// Written as `key:Effect-`, or as `key-` to remove the key's taints of every effect.
    Remove { key: String, effect: Option<Effect> },
}

impl TaintEdit {
    /// Returns whether this edit removes or replaces a taint that a node has.
    pub fn removes(&self, taint: &Taint) -> bool {
        match self {
            Self::Add(new_taint) => new_taint.replaces(taint),
            Self::Remove { key, effect } => {
                taint.key == *key && effect.is_none_or(|effect| effect == taint.effect)
            }
        }
    }
}

impl FromStr for TaintEdit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(removed) = text.strip_suffix('-') else {
            return text.parse().map(Self::Add);
        };

        if removed.contains(':') {
            let taint: Taint = removed.parse()?;
            Ok(Self::Remove {
                key: taint.key,
                effect: Some(taint.effect),
            })
        } else {
            validate_key(removed)?;
            Ok(Self::Remove {
                key: removed.into(),
                effect: None,
            })
        }
    }
}

/// A step's `replace` field: placeholders in its manifests, and the text that replaces each.
#[derive(Debug, Clone, Default)]
pub struct Replacements {
    /// The longest placeholder comes first, so that one may begin with another.
    pairs: Vec<(String, String)>,
    unmatched: Vec<String>,
}

impl Replacements {
    /// Takes pairs of a placeholder, which must not be empty, and its replacement.
    pub fn new(mut pairs: Vec<(String, String)>) -> Self {
        pairs.sort_by_key(|(placeholder, _)| Reverse(placeholder.len()));
        let unmatched = pairs
            .iter()
            .map(|(placeholder, _)| placeholder.clone())
            .collect();
        Self { pairs, unmatched }
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    /// Returns the placeholders that [`Self::apply`] has not found in any text so far.
    pub fn unmatched(&self) -> &[String] {
        &self.unmatched
    }

    /// Replaces the placeholders in one pass, so that no replacement is replaced again.
    pub fn apply(&mut self, text: &str) -> String {
        let mut result = String::with_capacity(text.len());
        let mut rest = text;

        while let Some(next_char) = rest.chars().next() {
            let matching_pair = self
                .pairs
                .iter()
                .find(|(placeholder, _)| rest.starts_with(placeholder.as_str()));

            if let Some((placeholder, replacement)) = matching_pair {
                result.push_str(replacement);
                self.unmatched.retain(|unmatched| unmatched != placeholder);
                rest = &rest[placeholder.len()..];
            } else {
                result.push(next_char);
                rest = &rest[next_char.len_utf8()..];
            }
        }
        result
    }
}
