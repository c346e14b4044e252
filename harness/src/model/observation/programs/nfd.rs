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
use crate::model::plan::{LoadedConfig, NodePlan};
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
/// From this minor version on, NFD does not watch its configuration file.
const FIRST_WITHOUT_RELOAD: u32 = 17;

impl Observation {
    /// Returns the configuration that NFD's master runs with, or `None` if it exits on that.
    fn nfd_master_config(&self) -> Option<&MasterConfig> {
        let read = || {
            let Some(master) = self.nfd_master() else {
                return Some(MasterConfig::default());
            };
            let any_node = NodePlan::default();
            let pod = match master.current_pods().find(|pod| pod.is_ready()) {
                Some(pod) => self.pod_on_node(pod, Some(master), &any_node),
                None => self.template_on_node(master, &any_node),
            };
            let container = CATALOGUE
                .nfd_master
                .find_container(pod.spec, pod.workload_name)?;
            pod.read_master_config(pod.inputs(container), &mut PodEffects::default())
                .ok()
        };
        self.derived.nfd_master.get_or_init(read).as_ref()
    }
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
            .is_some_and(|master| master.enable_taints)
        {
            effects.adds_taints = evaluation.taints;
            effects.unknown_taints = evaluation.unknown_taints;
        }
        effects.nfd_worker = Some((config, features));
        self.filter_through_master(effects);
        Ok(())
    }

    fn load_nfd_config(
        &self,
        inputs: ContainerInputs<'a>,
        path: &str,
        effects: &mut PodEffects,
    ) -> Result<Found, Fault> {
        match read_file(inputs, path) {
            // NFD runs with its defaults if its file is missing.
            Err(_) => Ok(Found::Config(LoadedConfig::default())),
            Ok(Ok(file)) if reloads_config(inputs) => Ok(Found::Config(LoadedConfig {
                file: Some(file),
                ..LoadedConfig::default()
            })),
            Ok(_) => self.load_config(inputs, Some(path), effects),
        }
    }

    pub(super) fn read_master_config(
        &self,
        inputs: ContainerInputs<'a>,
        effects: &mut PodEffects,
    ) -> Result<MasterConfig, Fault> {
        let path = inputs.flag("config").unwrap_or(master::CONFIG_PATH);
        let loaded = match self.load_nfd_config(inputs, path, effects)? {
            Found::Config(loaded) => loaded,
            Found::Unread(_) => LoadedConfig::default(),
        };

        let mut settings = loaded.document()?.clone();
        apply_options(&mut settings, inputs).map_err(|error| loaded.fault(error))?;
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
        MasterConfig::read(settings).map_err(|error| loaded.fault(error))
    }

    /// Returns the worker's configuration. If it is only the default one, the text says why.
    fn read_worker_config(
        &self,
        inputs: ContainerInputs<'a>,
        effects: &mut PodEffects,
    ) -> Result<(WorkerConfig, Option<String>), Fault> {
        let path = inputs.flag("config").unwrap_or(worker::CONFIG_PATH);
        let (loaded, unread) = match self.load_nfd_config(inputs, path, effects)? {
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
        let Some(master) = self.observation.nfd_master_config() else {
            // The master is not Ready either, so none of the labels reaches the node.
            return;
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
