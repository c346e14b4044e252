//! NFD's worker, and the master through which its labels and GFD's reach a node.

use serde_json::{Value, json};

use super::PodOnNode;
use super::config::{Found, read_file};
use crate::k8s::pod::ContainerInputs;
use crate::model::hardware::nfd::LABEL_PREFIX;
use crate::model::hardware::nfd::features::Features;
use crate::model::hardware::nfd::master::{self, MasterConfig};
use crate::model::hardware::nfd::rules::Evaluation;
use crate::model::hardware::nfd::worker::{self, WorkerConfig, vendor_label};
use crate::model::hardware::{Fault, Unknown};
use crate::model::observation::catalogue::{CATALOGUE, image_tag};
use crate::model::observation::{Observation, PodEffects};
use crate::model::plan::{LoadedConfig, Reason};
use crate::util::json::{items, merge};

/// The worker's flags that take a list, each with the setting under `core` that it overrides.
const WORKER_LISTS: [(&str, &str); 2] = [
    ("label-sources", "labelSources"),
    ("feature-sources", "featureSources"),
];
const MASTER_LISTS: [(&str, &str); 2] = [
    ("extra-label-ns", "extraLabelNs"),
    ("deny-label-ns", "denyLabelNs"),
];
/// From this minor version on, a worker does not watch its configuration file.
const FIRST_WITHOUT_RELOAD: u32 = 17;

/// The configuration of NFD's master, or why it exits.
pub type NfdMaster = Result<MasterConfig, String>;

impl Observation {
    fn nfd_master_config(&self) -> &NfdMaster {
        self.derived.nfd_master.get_or_init(|| {
            let inputs = self.nfd_master().and_then(|workload| {
                Some(ContainerInputs {
                    pod: &workload.template,
                    container: CATALOGUE
                        .nfd_master
                        .find_container(&workload.template, &workload.meta.name)?,
                    namespace: &workload.meta.namespace,
                    objects: &self.objects,
                })
            });
            inputs.map_or_else(|| Ok(MasterConfig::default()), read_master_config)
        })
    }
}

fn read_master_config(inputs: ContainerInputs) -> NfdMaster {
    let path = inputs.flag("config").unwrap_or(master::CONFIG_PATH);
    let mut settings = match inputs.file(path) {
        Ok(file) => file.value.document()?.clone(),
        Err(_) => Value::Null,
    };
    apply_options(&mut settings, inputs)?;
    for (flag, key) in MASTER_LISTS {
        if let Some(list) = inputs.flag(flag) {
            merge(
                &mut settings,
                &json!({key: list.split(',').collect::<Vec<_>>()}),
            );
        }
    }
    if let Some(value) = inputs.flag("enable-taints") {
        merge(&mut settings, &json!({"enableTaints": value == "true"}));
    }
    MasterConfig::read(settings)
}

/// Lays the JSON or YAML of the flag `-options` over a configuration.
fn apply_options(settings: &mut Value, inputs: ContainerInputs) -> Result<(), String> {
    if let Some(text) = inputs.flag("options") {
        let options = serde_saphyr::from_str(text).map_err(|_| "-options is not JSON or YAML")?;
        merge(settings, &options);
    }
    Ok(())
}

fn reloads_config(inputs: ContainerInputs) -> bool {
    let minor = image_tag(&inputs.container.image).strip_prefix("v0.");
    let minor = minor.and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    minor.is_some_and(|minor| minor < FIRST_WITHOUT_RELOAD)
}

impl<'a> PodOnNode<'a> {
    pub(super) fn run_nfd_worker(
        &self,
        inputs: ContainerInputs<'a>,
        effects: &mut PodEffects,
    ) -> Result<(), Fault> {
        effects.needs_nfd_master = true;
        effects.possible_labels.push(format!("{LABEL_PREFIX}*"));
        let (config, unread) = self.read_worker_config(inputs, effects)?;
        let features = Features::of_node(self.node);
        let (labels, unknown) = config.built_in_labels(&features);
        effects.labels.extend(labels);
        effects.unknown_labels.extend(unknown);

        // Most clusters with GPUs have NFD from one of NVIDIA's charts.
        if let Some(why) = unread.filter(|_| !self.observation.inventory.is_strict)
            && let Some(gpu) = self.node.gpu_pci_device()
        {
            effects.labels.insert(vendor_label(&gpu), "true".into());
            effects.assumed_label = Some((vendor_label(&gpu), why));
        }

        let mut evaluation = Evaluation::new(&features, &config);
        for rule in config.custom_rules() {
            evaluation.apply("the worker's sources.custom", rule);
        }
        config.keep_white_listed(&mut evaluation.labels);
        for (name, rules) in &self.observation.inventory.feature_rules {
            for rule in items(rules) {
                evaluation.apply(&format!("NodeFeatureRule {name}"), rule);
            }
        }
        effects.labels.extend(evaluation.labels);
        effects.unknown_labels.extend(evaluation.unknown_labels);
        effects
            .unknown_resources
            .extend(evaluation.unknown_resources);
        effects.missed_labels.extend(evaluation.missed);
        if self
            .observation
            .nfd_master_config()
            .as_ref()
            .is_ok_and(|master| master.enable_taints)
        {
            effects.adds_taints = evaluation.taints;
        }
        effects.nfd_worker = Some((config, features));
        self.filter_through_master(effects);
        Ok(())
    }

    /// Returns the worker's configuration. If it is only the default one, the text says why.
    fn read_worker_config(
        &self,
        inputs: ContainerInputs<'a>,
        effects: &mut PodEffects,
    ) -> Result<(WorkerConfig, Option<String>), Fault> {
        let path = inputs.flag("config").unwrap_or(worker::CONFIG_PATH);
        let found = match read_file(inputs, path) {
            // A worker whose file is missing runs with its defaults.
            Err(_) => Found::Config(LoadedConfig::default()),
            Ok(Ok(file)) if reloads_config(inputs) => Found::Config(LoadedConfig {
                file: Some(file),
                ..LoadedConfig::default()
            }),
            Ok(_) => self.load_config(inputs, Some(path), effects)?,
        };
        let (loaded, unread) = match found {
            Found::Config(loaded) => (loaded, None),
            Found::Unread(_) if inputs.flag("options").is_some() => (LoadedConfig::default(), None),
            Found::Unread(why) if self.spec.uses_config_map() => {
                (LoadedConfig::default(), Some(why))
            }
            Found::Unread(_) => {
                let why = "the scenario gives it no configuration";
                (LoadedConfig::default(), Some(why.into()))
            }
        };

        let mut settings = loaded.document()?.clone();
        apply_options(&mut settings, inputs).map_err(|error| loaded.fault(error))?;
        for (flag, key) in WORKER_LISTS {
            if let Some(list) = inputs.flag(flag) {
                merge(
                    &mut settings,
                    &json!({"core": {key: list.split(',').collect::<Vec<_>>()}}),
                );
            }
        }
        let config = WorkerConfig::read(settings).map_err(|error| loaded.fault(error))?;
        Ok((config, unread))
    }

    /// Takes away the labels that NFD's master would not write, and notes why.
    pub(super) fn filter_through_master(&self, effects: &mut PodEffects) {
        let fix = "Change the configuration of NFD's master.";
        let master = match self.observation.nfd_master_config() {
            Ok(master) => master,
            Err(error) => {
                let fault = Fault::new(
                    format!("NFD's master exits on its configuration: {error}"),
                    fix,
                );
                let keys = std::mem::take(&mut effects.labels).into_keys();
                effects
                    .missed_labels
                    .push(Unknown::new(keys, fault.clone()));
                effects.faults.push((Reason::LabelMissing, fault));
                return;
            }
        };
        for key in effects.labels.keys() {
            if let Some(why) = master.why_dropped(key) {
                let fault = Fault::new(
                    format!("NFD's master does not write it, because {why}"),
                    fix,
                );
                effects.missed_labels.push(Unknown::new([key], fault));
            }
        }
        master.filter(&mut effects.labels);
    }
}
