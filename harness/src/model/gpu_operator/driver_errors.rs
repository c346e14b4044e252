//! Finds what makes the operator fail while it builds an operand.

use std::collections::BTreeSet;

use super::containers::named_object;
use super::policy::Policy;
use super::table::Operand;
use crate::k8s::objects::{ConfigId, Kind};
use crate::model::hardware::Fault;

/// The settings that the operator does not read for a precompiled driver.
const UNREAD_IF_PRECOMPILED: [&str; 3] = [
    "driver.repoConfig.configMapName",
    "driver.certConfig.name",
    "driver.secretEnv",
];

/// Returns the ConfigMaps and Secrets that the operator reads for an operand, each with its setting.
pub fn read_objects<'a>(
    policy: &Policy,
    operand: &'a Operand,
    namespace: &str,
) -> Vec<(&'a str, ConfigId)> {
    let config_maps = operand
        .reads_config_maps
        .iter()
        .map(|own| (Kind::ConfigMap, own));
    let secrets = operand.reads_secrets.iter().map(|own| (Kind::Secret, own));
    let is_precompiled = policy.is_enabled("driver.usePrecompiled");
    config_maps
        .chain(secrets)
        .filter(|(_, setting)| {
            !(is_precompiled && UNREAD_IF_PRECOMPILED.contains(&setting.as_str()))
        })
        .filter_map(|(kind, setting)| {
            Some((
                setting.as_str(),
                ConfigId::new(kind, namespace, named_object(policy, setting)?),
            ))
        })
        .collect()
}

/// Returns the error that the operator stops at. `missing` has the objects that surely don't exist.
pub fn find_error(
    policy: &Policy,
    operand: &Operand,
    namespace: &str,
    missing: &BTreeSet<ConfigId>,
) -> Option<Fault> {
    if operand.is_driver && policy.is_enabled("driver.usePrecompiled") {
        let mut switches = ["gds.enabled", "gdrcopy.enabled"].into_iter();
        if let Some(switch) = switches.find(|switch| policy.is_enabled(switch)) {
            return Some(Fault::new(
                format!("{switch} does not work with a precompiled driver"),
                format!("Turn off {switch}, or usePrecompiled."),
            ));
        }
    }

    let mut objects = read_objects(policy, operand, namespace).into_iter();
    let (setting, object) = objects.find(|(_, object)| missing.contains(object))?;
    Some(Fault::new(
        format!("{setting} names {object}, which does not exist"),
        format!("Create {object}."),
    ))
}
