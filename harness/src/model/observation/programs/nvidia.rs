//! NVIDIA's device plugin, GFD and MPS control daemon, which share one configuration.

use serde_json::Value;

use super::PodOnNode;
use super::config::Found;
use crate::k8s::pod::ContainerInputs;
use crate::model::gpu_operator::labels::deploy_label;
use crate::model::hardware::nvidia_config::{NvidiaConfig, find_ignored, validate_plugin_options};
use crate::model::hardware::nvidia_plugin::{
    self, MAX_LISTED_DEVICES, NVIDIA_RESOURCES, find_mps_daemon_fault,
};
use crate::model::hardware::{Fault, Unknown, gfd};
use crate::model::observation::PodEffects;
use crate::model::plan::{LoadedConfig, Reason};

/// The shared configuration, as one container has read it.
pub(super) struct Settings {
    pub loaded: LoadedConfig,
    pub config: NvidiaConfig,
    /// Why the file or some variables are taken to be empty, if they could not be read.
    pub unread: Option<String>,
}

/// Looks up an option of the plugin or the MPS daemon. Each flag has a variable of the same name.
fn option(inputs: ContainerInputs, flag: &str) -> Option<String> {
    inputs.option(flag, &[&variable_of(flag)]).map(String::from)
}

/// Like [`option`], for GFD, which prefers the variables with its own prefix.
fn gfd_option(inputs: ContainerInputs, flag: &str) -> Option<String> {
    let variable = variable_of(flag);
    let of_gfd = format!("GFD_{variable}");
    inputs.option(flag, &[&of_gfd, &variable]).map(String::from)
}

fn variable_of(flag: &str) -> String {
    flag.to_uppercase().replace('-', "_")
}

impl<'a> PodOnNode<'a> {
    fn read_settings(
        &self,
        inputs: ContainerInputs<'a>,
        option: fn(ContainerInputs, &str) -> Option<String>,
        effects: &mut PodEffects,
    ) -> Result<Settings, Fault> {
        // A bad flag or variable is not the file's fault.
        NvidiaConfig::read(&Value::Null, &|flag| option(inputs, flag))
            .map_err(|error| LoadedConfig::default().fault(error))?;
        let path = option(inputs, "config-file");
        let (loaded, unread) = match self.load_config(inputs, path.as_deref(), effects)? {
            Found::Config(loaded) => {
                let source = inputs.missing_variable_source();
                (
                    loaded,
                    source.map(|config| format!("{config} is not in the scenario")),
                )
            }
            Found::Unread(why) => {
                let layout = self.observation.mig_layout(self.node).clone();
                (LoadedConfig { file: None, layout }, Some(why))
            }
        };
        let config = NvidiaConfig::read(loaded.document()?, &|flag| option(inputs, flag))
            .map_err(|error| loaded.fault(error))?;
        Ok(Settings {
            loaded,
            config,
            unread,
        })
    }

    pub(super) fn run_nvidia_plugin(
        &self,
        inputs: ContainerInputs<'a>,
        effects: &mut PodEffects,
    ) -> Result<(), Fault> {
        effects
            .possible_resources
            .extend(NVIDIA_RESOURCES.map(String::from));
        let settings = self.read_settings(inputs, option, effects)?;
        let Settings {
            loaded,
            config,
            unread,
        } = &settings;
        let document: &Value = loaded.document()?;
        let options = |flag: &str| option(inputs, flag);
        if let Some(file) = &loaded.file {
            let ignored = find_ignored(document, &options).into_iter();
            effects
                .warnings
                .extend(ignored.map(|what| format!("in {file}, {what}")));
        }
        validate_plugin_options(document, &options).map_err(|error| loaded.fault(error))?;
        self.describe_basis(&settings, effects);
        effects.warnings.extend(self.find_idle_settings(&settings));

        let offers =
            nvidia_plugin::offers(config, self.node.gpus, &loaded.layout).map_err(|fault| {
                Fault {
                    cause: format!("it exits: {}", fault.cause),
                    ..fault
                }
            })?;
        let state = self.observation.gpu_state(self.node);
        if let Some(fault) = state.and_then(|state| state.unknown_layout.clone()) {
            effects
                .unknown_resources
                .push(Unknown::new(NVIDIA_RESOURCES, fault));
        }
        if let Some(why) = unread {
            effects.assume_resources(NVIDIA_RESOURCES, "shares no GPU", why);
        }

        let oversized = offers
            .iter()
            .find(|offer| offer.devices > MAX_LISTED_DEVICES)
            .map(|offer| {
                let cause = format!(
                    "its list of {} devices is more than a kubelet accepts",
                    offer.devices
                );
                Fault::new(cause, "Lower `replicas`.")
            });
        let fault = self
            .find_missing_driver(effects)
            .or_else(|| self.find_missing_mps_daemon(config))
            .or(oversized);
        match fault {
            Some(fault) => effects.faults.push((Reason::NoAdvertiser, fault)),
            None => effects.offers.extend(offers),
        }
        Ok(())
    }

    /// The operator's plugin waits until the node has a driver. Where the operator's own does not run,
    /// only one on the host could let it start.
    fn find_missing_driver(&self, effects: &mut PodEffects) -> Option<Fault> {
        let inventory = &self.observation.inventory;
        let driver_label = deploy_label("driver");
        let is_due = inventory.operator_status.installs_drivers
            && self
                .spec
                .node_selector
                .contains_key(&deploy_label("device-plugin"))
            && self
                .node_labels()
                .get(&driver_label)
                .is_some_and(|value| value == "true");
        if !is_due || self.uid.is_empty() || self.observation.gpu_state(self.node)?.has_driver_pod {
            return None;
        }
        if !inventory.is_strict {
            effects.assumptions.push(
                "finds a driver on the host wherever the operator's driver has no pod".into(),
            );
            return None;
        }
        Some(Fault::new(
            "it waits for a driver, and no driver pod of the operator runs on the node",
            format!(
                "Get a driver pod onto the node, or label it {driver_label}=false if its host has a driver."
            ),
        ))
    }

    fn find_missing_mps_daemon(&self, config: &NvidiaConfig) -> Option<Fault> {
        config.mps()?;
        if self.uid.is_empty() || self.observation.gpu_state(self.node)?.has_mps_daemon {
            return None;
        }
        let waiting = "it shares GPUs with MPS, and waits for an MPS control daemon";
        Some(match find_mps_daemon_fault(config, self.node.gpu()) {
            Some(fault) => Fault::new(
                format!("{waiting}, which exits: {}", fault.cause),
                fault.fix,
            ),
            None => Fault::new(
                format!("{waiting}, which does not run on the node"),
                "Run the daemon there. It selects nvidia.com/mps.capable=true, which GFD sets.",
            ),
        })
    }

    pub(super) fn run_gfd(
        &self,
        inputs: ContainerInputs<'a>,
        effects: &mut PodEffects,
    ) -> Result<(), Fault> {
        effects.needs_nfd_master = true;
        effects
            .possible_labels
            .extend(gfd::DEVICE_LABELS.map(String::from));
        let settings = self.read_settings(inputs, gfd_option, effects)?;
        let observation = self.observation;
        let layout = observation.mig_layout(self.node);
        let version = observation.driver_version(self.node);
        let mut found =
            gfd::discover(&settings.config, self.node, layout, version).map_err(|fault| Fault {
                cause: format!("it exits: {}", fault.cause),
                ..fault
            })?;

        let state = observation.gpu_state(self.node);
        if let Some(fault) = state.and_then(|state| state.unknown_layout.clone()) {
            let unknown = Unknown::new(gfd::DEVICE_LABELS, fault);
            found.labels.retain(|key, _| !unknown.covers(key));
            found.unknown.push(unknown);
        }
        if let Some(why) = &settings.unread {
            effects
                .assumptions
                .push(format!("labels the GPUs as not shared; {why}"));
        }
        self.describe_basis(&settings, effects);
        effects.labels.extend(found.labels);
        effects.unknown_labels.extend(found.unknown);
        self.filter_through_master(effects);
        Ok(())
    }

    pub(super) fn run_mps_daemon(
        &self,
        inputs: ContainerInputs<'a>,
        effects: &mut PodEffects,
    ) -> Result<(), Fault> {
        let settings = self.read_settings(inputs, option, effects)?;
        find_mps_daemon_fault(&settings.config, self.node.gpu()).map_or(Ok(()), Err)
    }
}
