//! API objects, and the collection that holds those of one cluster.
//!
//! Each type keeps only the fields that decide placement, so that a large cluster takes little
//! memory.

mod kind;
mod lost_pods;
mod metadata;
mod node;
mod pod_inputs;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use kind::Kind;
pub use lost_pods::{LostPod, LostPods};
pub use metadata::*;
pub use node::*;
pub use pod_inputs::{Claim, Config, ConfigId, ConfigValue};

use super::capacity::Shortage;
use super::controller::Controller;
use super::pod::Pod;

/// All the objects in a cluster that placement depends on. Clones share the objects themselves.
#[derive(Debug, Clone, Default)]
pub struct Objects {
    /// The nodes, by name.
    pub nodes: BTreeMap<String, Arc<Node>>,
    /// The workload controllers, such as DaemonSets, by UID.
    pub controllers: BTreeMap<String, Arc<Controller>>,
    /// The pods, by UID.
    pub pods: BTreeMap<String, Arc<Pod>>,
    /// The ResourceSlices, by name. `None` means that they could not be listed.
    pub slices: Option<BTreeMap<String, Arc<ResourceSlice>>>,
    /// The ConfigMaps and Secrets. Like `claims`, they are empty unless [`Kind::POD_INPUTS`] are read.
    pub configs: BTreeMap<ConfigId, Arc<Config>>,
    /// The PersistentVolumeClaims, by namespace and name.
    pub claims: BTreeMap<(String, String), Arc<Claim>>,
    /// What a watch has seen of pods that their nodes would not keep.
    pub lost_pods: LostPods,
    /// The ConfigMaps and Secrets that a watch has seen written, even if they are gone by now.
    pub written_configs: BTreeSet<ConfigId>,
    /// The kinds of workload that the account may not list.
    pub hidden_kinds: BTreeSet<Kind>,
}

impl Objects {
    /// Parses `json` as an object of `kind`, and adds it or replaces its earlier version.
    pub fn insert(&mut self, kind: Kind, json: &str) -> serde_json::Result<()> {
        match kind {
            Kind::Node => {
                let node: Node = serde_json::from_str(json)?;
                let name = node.metadata.name.clone();
                self.nodes.insert(name, Arc::new(node));
            }
            Kind::Pod => {
                let mut pod: Pod = serde_json::from_str(json)?;
                pod.metadata.ensure_uid(kind);
                let uid = pod.metadata.uid.clone();
                self.pods.insert(uid, Arc::new(pod));
            }
            Kind::ResourceSlice => {
                let slice: ResourceSlice = serde_json::from_str(json)?;
                let name = slice.metadata.name.clone();
                let slices = self.slices.get_or_insert_default();
                slices.insert(name, Arc::new(slice));
            }
            Kind::ConfigMap | Kind::Secret => {
                self.insert_config(kind, Arc::new(serde_json::from_str(json)?));
            }
            Kind::PersistentVolumeClaim => self.insert_claim(Arc::new(serde_json::from_str(json)?)),
            _ => {
                let mut controller: Controller = serde_json::from_str(json)?;
                controller.kind = kind;
                controller.metadata.ensure_uid(kind);
                let uid = controller.metadata.uid.clone();
                self.controllers.insert(uid, Arc::new(controller));
            }
        }
        Ok(())
    }

    pub fn insert_config(&mut self, kind: Kind, mut config: Arc<Config>) {
        if kind == Kind::Secret {
            let values = Arc::make_mut(&mut config).data.values_mut();
            values.for_each(|value| *value = Arc::default());
        }
        let meta = &config.metadata;
        let id = ConfigId::new(kind, &meta.namespace, &meta.name);
        self.configs.insert(id, config);
    }

    pub fn insert_claim(&mut self, claim: Arc<Claim>) {
        let meta = &claim.metadata;
        let key = (meta.namespace.clone(), meta.name.clone());
        self.claims.insert(key, claim);
    }

    pub fn claim(&self, namespace: &str, name: &str) -> Option<&Claim> {
        let claim = self.claims.get(&(namespace.into(), name.into()))?;
        Some(claim)
    }

    /// Returns a claim of an unbound pod that the scheduler has asked a provisioner for.
    pub fn claim_being_provisioned(&self, pod: &Pod) -> Option<&Claim> {
        let meta = &pod.metadata;
        pod.spec
            .volumes
            .iter()
            .filter_map(|volume| self.claim(&meta.namespace, &volume.claim_name(&meta.name)?))
            .find(|claim| claim.is_being_provisioned() && pod.node().is_none())
    }

    /// Whether a DeviceClass could make up for a shortage. One can serve an extended resource of
    /// which the node itself has none, from the devices that a DRA driver offers there.
    pub fn may_serve_from_dra(&self, shortage: &Shortage, node: &Node) -> bool {
        let Shortage::Resource { name, .. } = shortage else {
            return false;
        };
        let amount = node.status.allocatable.get(name);
        let mut slices = self.slices.iter().flat_map(BTreeMap::values);
        name.contains('/')
            && amount.is_none_or(|amount| amount.count() == 0)
            && slices.any(|slice| slice.spec.node_name == node.metadata.name)
    }

    /// Removes the object of `kind` that has this metadata, if it is present.
    pub fn remove(&mut self, kind: Kind, meta: &Meta) {
        match kind {
            Kind::Node => {
                self.nodes.remove(&meta.name);
            }
            Kind::Pod => {
                self.pods.remove(&meta.uid);
            }
            Kind::ResourceSlice => {
                self.slices.get_or_insert_default().remove(&meta.name);
            }
            Kind::ConfigMap | Kind::Secret => {
                self.configs
                    .remove(&ConfigId::new(kind, &meta.namespace, &meta.name));
            }
            Kind::PersistentVolumeClaim => {
                self.claims
                    .remove(&(meta.namespace.clone(), meta.name.clone()));
            }
            _ => {
                self.controllers.remove(&meta.uid);
                self.lost_pods.forget_owner(&meta.uid);
            }
        }
    }

    /// Replaces all objects of one kind with those in `listed`.
    pub fn replace(&mut self, kind: Kind, listed: Self) {
        match kind {
            Kind::Node => self.nodes = listed.nodes,
            Kind::Pod => self.pods = listed.pods,
            Kind::ResourceSlice => self.slices = Some(listed.slices.unwrap_or_default()),
            Kind::ConfigMap | Kind::Secret => {
                self.configs.retain(|id, _| id.kind != kind);
                self.configs.extend(listed.configs);
            }
            Kind::PersistentVolumeClaim => self.claims = listed.claims,
            _ => {
                self.controllers
                    .retain(|_, controller| controller.kind != kind);
                self.controllers.extend(listed.controllers);
            }
        }
    }

    /// Takes note that a kind can't be listed.
    pub fn hide(&mut self, kind: Kind) {
        if kind.may_be_hidden() {
            self.hidden_kinds.insert(kind);
        }
    }

    /// Whether anything here could depend on [`Kind::POD_INPUTS`].
    pub fn may_need_pod_inputs(&self) -> bool {
        let uses_inputs = |pod: &Arc<Pod>| {
            let mut volumes = pod.spec.volumes.iter();
            volumes.any(|volume| volume.claim_name("").is_some())
                || pod.spec.uses_config_map()
                || !pod.config_uses().is_empty()
        };
        let template_uses_inputs = |controller: &Arc<Controller>| {
            controller.kind == Kind::CronJob || controller.template().uses_config_map()
        };
        self.pods.values().any(uses_inputs) || self.controllers.values().any(template_uses_inputs)
    }

    /// Whether there are no objects, apart from ConfigMaps and Secrets. Every cluster has some.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
            && self.controllers.is_empty()
            && self.pods.is_empty()
            && self.claims.is_empty()
            && self.slices.as_ref().is_none_or(BTreeMap::is_empty)
    }

    /// Iterates over the revision of each node, pod and controller. Two snapshots give the same
    /// sequence only if none of these objects was written between them.
    pub fn revisions(&self) -> impl Iterator<Item = u64> {
        let nodes = self.nodes.values().map(|node| &node.metadata);
        let pods = self.pods.values().map(|pod| &pod.metadata);
        let controllers = self
            .controllers
            .values()
            .map(|controller| &controller.metadata);
        nodes.chain(pods).chain(controllers).map(Meta::revision)
    }

    /// Whether Helm waits for `pod` to end, because it is a hook or belongs to a Job that is one.
    pub fn is_helm_hook(&self, pod: &Pod) -> bool {
        let Some(owner) = pod.metadata.controller() else {
            return pod.metadata.annotations.helm_hook.is_some();
        };
        self.controllers.get(&owner.uid).is_some_and(|controller| {
            controller.kind == Kind::Job && controller.metadata.annotations.helm_hook.is_some()
        })
    }

    /// Whether `owner` is a workload controller that would be among the objects if it existed.
    pub fn lacks_owner(&self, owner: &OwnerReference) -> bool {
        let kind = owner.controller_kind();
        kind.is_some_and(|kind| !self.hidden_kinds.contains(&kind))
            && !self.controllers.contains_key(&owner.uid)
    }

    /// Groups the pods that have not ended by the node that they are bound to.
    pub fn pods_by_node(&self) -> Groups<'_, Pod> {
        let pods = self.pods.values().filter(|pod| !pod.has_ended());
        Groups::new(pods, |pod| pod.node())
    }

    /// Groups the pods by the UID of their controller.
    pub fn pods_by_owner(&self) -> Groups<'_, Pod> {
        Groups::new(self.pods.values(), |pod| {
            Some(&pod.metadata.controller()?.uid)
        })
    }

    /// Groups the controllers by the UID of their own controller. This finds the ReplicaSets of a
    /// Deployment.
    pub fn controllers_by_owner(&self) -> Groups<'_, Controller> {
        Groups::new(self.controllers.values(), |controller| {
            Some(&controller.metadata.controller()?.uid)
        })
    }
}

/// An index of objects by a key that several of them can share, such as a node's name.
pub struct Groups<'a, T> {
    by_key: BTreeMap<&'a str, Vec<&'a Arc<T>>>,
}

impl<'a, T> Groups<'a, T> {
    /// Groups `items` by key, leaving out those for which `key_fn` returns `None`.
    pub fn new(
        items: impl IntoIterator<Item = &'a Arc<T>>,
        key_fn: impl Fn(&'a T) -> Option<&'a str>,
    ) -> Self {
        let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for item in items {
            if let Some(key) = key_fn(item) {
                by_key.entry(key).or_default().push(item);
            }
        }
        Self { by_key }
    }

    /// Iterates over the keys that some object has, in order.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.by_key.keys().copied()
    }

    /// Returns the objects that have `key`, which may be none.
    pub fn get(&self, key: &str) -> &[&'a Arc<T>] {
        self.by_key.get(key).map_or(&[], Vec::as_slice)
    }
}
