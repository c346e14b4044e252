//! Puts into words which settings decide what NVIDIA's plugin and GFD do, and which have no effect.

use super::PodOnNode;
use super::nvidia::Settings;
use crate::model::hardware::config_manager::DEFAULT_NODE_LABEL;
use crate::model::hardware::mig::{ALL_DISABLED, CONFIG_LABEL};
use crate::model::hardware::nvidia_config::{GPU_RESOURCE, MigStrategy};
use crate::model::observation::PodEffects;
use crate::util::text::joined;

impl PodOnNode<'_> {
    /// Describes each way in which the node's request for MIG or for sharing comes to nothing.
    pub(super) fn find_idle_settings(&self, settings: &Settings) -> Vec<String> {
        let mut idle = Vec::new();
        let layout = self.observation.mig_layout(self.node);
        let state = self.observation.gpu_state(self.node);
        let is_explained =
            state.is_some_and(|own| own.mig.fault.is_some() || own.unknown_layout.is_some());
        let request = self
            .node_labels()
            .get(CONFIG_LABEL)
            .filter(|name| *name != ALL_DISABLED);
        if let Some(name) = request.filter(|_| layout.enabled_gpus() == 0 && !is_explained) {
            let why = match self.node.gpu() {
                None => Some("the node names no `product` with MIG".into()),
                Some(gpu) if gpu.mig.is_none() => Some(format!("{} has no MIG", gpu.product)),
                Some(_) => state
                    .is_none_or(|own| own.mig.request.is_none())
                    .then(|| "no MIG manager runs on the node".to_owned()),
            };
            idle.extend(
                why.map(|why| format!("{CONFIG_LABEL}={name} has no effect, because {why}")),
            );
        }
        if layout.enabled_gpus() > 0 && settings.config.mig_strategy == MigStrategy::None {
            idle.push("under the MIG strategy none, it offers GPUs that are cut into MIG devices as whole ones, which no pod can use".into());
        }

        let find_label = || {
            let mut nodes = self.observation.objects.nodes.values();
            nodes.any(|node| node.metadata.labels.contains_key(DEFAULT_NODE_LABEL))
        };
        if self.picks_no_config(settings)
            && !self
                .observation
                .derived
                .has_config_label
                .get_or_init(find_label)
        {
            idle.push(format!("none of its configurations is used, because there is no default and no node has {DEFAULT_NODE_LABEL}"));
        }
        idle
    }

    /// Whether the pod has a config manager, which has chosen the empty configuration.
    fn picks_no_config(&self, settings: &Settings) -> bool {
        let mut containers = self.spec.all_containers();
        settings.loaded.file.is_none()
            && settings.unread.is_none()
            && containers.any(|own| self.inputs(own).variable("CONFIG_FILE_DST").is_some())
    }

    /// Says what makes the plugin's resources differ from one `nvidia.com/gpu` for each GPU, or keeps
    /// them from differing.
    pub(super) fn describe_basis(&self, settings: &Settings, effects: &mut PodEffects) {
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
            if self.picks_no_config(settings) {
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
}
