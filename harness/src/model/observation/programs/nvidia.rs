//! NVIDIA's device plugin, GFD and MPS control daemon, which share one configuration.

use serde_json::Value;

use super::PodOnNode;
use super::config::Found;
use crate::k8s::pod::ContainerInputs;
use crate::model::hardware::nvidia_config::{
    GPU_RESOURCE, MigStrategy, NvidiaConfig, find_ignored, validate_plugin_options,
};
use crate::model::hardware::nvidia_plugin::{self, MAX_LISTED_DEVICES, find_mps_daemon_fault};
use crate::model::hardware::{Fault, Unknown, gfd};
use crate::model::observation::PodEffects;
use crate::model::plan::{LoadedConfig, Reason};
use crate::util::text::joined;

/// Globs that match every resource which the plugin can advertise.
const RESOURCES: [&str; 2] = ["nvidia.com/gpu*", "nvidia.com/mig-*"];

/// The shared configuration, as one container has read it.
struct Settings {
    loaded: LoadedConfig,
    config: NvidiaConfig,
    /// Why the file is taken to be empty, if it could not be read.
    unread: Option<String>,
}

/// Looks up an option of these programs. Each flag has a variable of the same name.
fn option(inputs: ContainerInputs, flag: &str) -> Option<String> {
    let variable = flag.to_uppercase().replace('-', "_");
    let of_gfd = format!("GFD_{variable}");
    inputs.option(flag, &[&of_gfd, &variable]).map(String::from)
}

impl<'a> PodOnNode<'a> {
    fn read_settings(
        &self,
        inputs: ContainerInputs<'a>,
        effects: &mut PodEffects,
    ) -> Result<Settings, Fault> {
        let path = option(inputs, "config-file");
        let (loaded, unread) = match self.load_config(inputs, path.as_deref(), effects)? {
            Found::Config(loaded) => (loaded, None),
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
            .extend(RESOURCES.map(String::from));
        let settings = self.read_settings(inputs, effects)?;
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
                .push(Unknown::new(RESOURCES, fault));
        }
        if let Some(why) = unread {
            effects.assume_resources(RESOURCES, "shares no GPU", why);
        }

        let lacks_daemon =
            config.mps().is_some() && !state.is_some_and(|state| state.has_mps_daemon);
        let fault = if lacks_daemon && self.uid.is_empty() {
            None
        } else if lacks_daemon {
            Some(Fault::new(
                "it shares GPUs with MPS, and waits for an MPS control daemon, which does not run on the node",
                "Run the daemon there. It selects nvidia.com/mps.capable=true, which GFD sets.",
            ))
        } else {
            offers
                .iter()
                .find(|offer| offer.devices > MAX_LISTED_DEVICES)
                .map(|offer| {
                    let cause = format!(
                        "its list of {} devices is more than a kubelet accepts",
                        offer.devices
                    );
                    Fault::new(cause, "Lower `replicas`.")
                })
        };
        match fault {
            Some(fault) => effects.faults.push((Reason::NoAdvertiser, fault)),
            None => effects.offers.extend(offers),
        }
        Ok(())
    }

    /// Says what makes the plugin's resources differ from one `nvidia.com/gpu` for each GPU, or keeps
    /// them from differing.
    fn describe_basis(&self, settings: &Settings, effects: &mut PodEffects) {
        let Settings { loaded, config, .. } = settings;
        let strategy = config.mig_strategy;
        let state = self.observation.gpu_state(self.node);
        if loaded.layout != *self.observation.mig_layout(self.node) {
            let stale =
                "it has not restarted since the MIG layout changed, and lists the old devices";
            effects.warnings.push(stale.into());
            effects.basis.push(stale.into());
        } else if loaded.layout.enabled_gpus() > 0 {
            let request = state.and_then(|state| state.describe_request());
            let cutter = request.map_or("MIG has".into(), |request| {
                format!("for {request}, the MIG manager has")
            });
            let effect = match strategy {
                MigStrategy::None => "which ignores MIG devices",
                MigStrategy::Single => "so each MIG device counts as a GPU",
                MigStrategy::Mixed => "so each profile is a resource of its own",
            };
            effects.basis.push(format!(
                "{cutter} cut {}, and the MIG strategy is {strategy}, {effect}",
                loaded.layout.describe()
            ));
        }
        if let Some(fault) = state.and_then(|state| state.mig.fault.as_ref()) {
            effects
                .basis
                .push(format!("the MIG manager has failed: {}", fault.cause));
        }

        let Some(file) = &loaded.file else {
            if self
                .spec
                .all_containers()
                .any(|own| self.inputs(own).variable("CONFIG_FILE_DST").is_some())
                && settings.unread.is_none()
            {
                effects
                    .basis
                    .push("no default or node label picks one of its configurations".into());
            }
            return;
        };
        match &config.sharing {
            Some(sharing) => {
                let shares = sharing
                    .resources
                    .iter()
                    .map(|(name, n)| format!("{name} {n} ways"));
                let renaming = if sharing.renames { "with" } else { "without" };
                effects.basis.push(format!(
                    "{file} shares {} by {}, {renaming} renameByDefault",
                    joined(shares, " and "),
                    sharing.strategy()
                ));
            }
            None => effects
                .basis
                .push(format!("{file} shares no {GPU_RESOURCE}")),
        }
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
        let settings = self.read_settings(inputs, effects)?;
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
        let settings = self.read_settings(inputs, effects)?;
        find_mps_daemon_fault(&settings.config, self.node.gpu()).map_or(Ok(()), Err)
    }
}
