//! Tests the programs' rules without a cluster. The expected values come from the programs' source.

use serde_json::Value;

use super::config_manager::ConfigManager;
use super::dumped::read_gpus_from_labels;
use super::gpus::{GPUS, Gpu};
use super::machine::{OsRelease, cuda_version};
use super::mig::{MigLayout, MigTarget, custom_layout, generated_layout, place};
use super::nfd::features::Features;
use super::nfd::master::MasterConfig;
use super::nfd::rules::Evaluation;
use super::nfd::worker::WorkerConfig;
use super::nvidia_config::{NvidiaConfig, find_ignored, validate_plugin_options};
use super::{dra, gfd, gke, nvidia_plugin};
use crate::model::observation::builder::yaml;
use crate::model::plan::{NodePlan, Vendor};
use crate::util::text::joined;

fn node(gpus: u32, product: &str) -> NodePlan {
    NodePlan {
        name: "n".into(),
        gpus,
        product: Some(product.into()),
        ..NodePlan::default()
    }
}

fn config(strategy: &str, sharing: &str) -> Result<NvidiaConfig, String> {
    let file = yaml(&format!(
        "{{flags: {{migStrategy: {strategy}, mpsRoot: /mps}}, sharing: {{{sharing}}}}}"
    ));
    NvidiaConfig::read(&file, &|_| None)
}

fn sliced(resource: &str, replicas: u32) -> String {
    format!("timeSlicing: {{resources: [{{name: {resource}, replicas: {replicas}}}]}}")
}

#[test]
fn catalogue_is_consistent() {
    for gpu in GPUS.iter() {
        for name in gpu.aliases.iter().chain([&gpu.product]) {
            assert_eq!(Gpu::find(name).unwrap().product, gpu.product, "{name}");
        }
        for profile in gpu.mig_profiles() {
            let full = place(gpu, &[(profile.name.clone(), profile.count)].into());
            assert!(full.is_ok(), "{} of {}", profile.name, gpu.product);
        }
        if let Some(mig) = &gpu.mig {
            assert!(place(gpu, &mig.balanced).is_ok(), "{}", gpu.product);
        }
    }
    assert!(
        Vendor::ALL
            .into_iter()
            .all(|vendor| Gpu::typical(vendor).is_some())
    );
    assert_eq!(cuda_version("580.65.06"), Some("13.0"));
    let system = OsRelease::from_image("Ubuntu 22.04.4 LTS").unwrap();
    assert_eq!([system.id, system.version], ["ubuntu", "22.04"]);
}

#[test]
fn resources_and_labels_follow_the_layout_the_strategy_and_the_sharing() {
    // Returns what is advertised, and GFD's product, count and replicas of nvidia.com/gpu.
    let outcome = |node: NodePlan, strategy: &str, layout: &str, sharing: &str| {
        let config = config(strategy, sharing).unwrap();
        let layout = generated_layout(layout, node.gpu(), node.gpus).unwrap();
        let offers = nvidia_plugin::offers(&config, node.gpus, &layout).unwrap_or_default();
        let labels = gfd::discover(&config, &node, &layout, None).unwrap().labels;
        let offers = offers
            .iter()
            .map(|own| format!("{}={}", own.resource, own.devices));
        let labels =
            ["product", "count", "replicas"].map(|name| &labels[&format!("nvidia.com/gpu.{name}")]);
        let text = format!("{}; {}", joined(offers, " "), joined(labels, " "));
        text.replace("nvidia.com/", "")
            .replace(&node.gpu().unwrap().product, "P")
    };
    let off = "all-disabled";

    assert_eq!(
        outcome(node(2, "t4"), "none", off, &sliced("gpu", 4)),
        "gpu=8; P-SHARED 2 4"
    );
    assert_eq!(
        outcome(node(2, "t4"), "none", off, &sliced("mig-1g.5gb", 4)),
        "gpu=2; P 2 1"
    );
    assert_eq!(
        outcome(node(8, "a100"), "single", "all-1g.10gb", ""),
        "gpu=32; P-MIG-1g.10gb 32 1"
    );
    assert_eq!(
        outcome(node(8, "h200"), "none", "all-1g.18gb", ""),
        "gpu=8; P 8 0"
    );
    assert_eq!(
        outcome(node(1, "a100"), "single", "all-enabled", ""),
        "; P-MIG-INVALID 0 0"
    );
    assert_eq!(
        outcome(node(1, "a100"), "single", "all-1g.5gb", &sliced("gpu", 2)),
        "gpu=14; P-MIG-1g.5gb-SHARED 7 2"
    );
    assert_eq!(
        outcome(
            node(1, "h100"),
            "mixed",
            "all-3g.40gb",
            &sliced("mig-3g.40gb", 3)
        ),
        "mig-3g.40gb=6; P 1 0"
    );
    assert_eq!(
        outcome(node(1, "h100"), "mixed", "all-1g.10gb.me", ""),
        "mig-1g.10gb.me=1; P 1 0"
    );
}

#[test]
fn plugin_dies_of_what_the_real_one_refuses() {
    for (strategy, sharing, cause) in [
        ("both", "", "MIG strategy"),
        (
            "none",
            &sliced("gpu, devices: '0,1'", 2),
            "`devices` must be",
        ),
        (
            "none",
            &sliced("gpu, rename: a b", 2),
            "not the name of a resource",
        ),
        ("none", "timeSlicing: {}", "lists no resources"),
        ("none", &sliced("gpu", 1), "at least 2"),
        (
            "none",
            &sliced("amd.com/gpu", 2),
            "not the name of a resource",
        ),
        (
            "none",
            "mps: {renameByDefault: 'true', resources: [{name: gpu, replicas: 2}]}",
            "true or false",
        ),
    ] {
        let error = config(strategy, sharing).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    for file in ["version: v2", "resources: [{name: gpu}]"] {
        assert!(
            NvidiaConfig::read(&yaml(file), &|_| None).is_err(),
            "{file}"
        );
    }
    assert!(
        NvidiaConfig::read(&Value::Null, &|flag| flag
            .starts_with("fail")
            .then(|| "yes".into()))
        .is_err()
    );
    assert!(validate_plugin_options(&yaml("imex: {channelIDs: [1]}"), &|_| None).is_err());
    assert!(
        validate_plugin_options(&yaml("flags: {plugin: {deviceIDStrategy: name}}"), &|_| {
            None
        })
        .is_err()
    );

    let mps = |strategy: &str, replicas: u32| {
        config(
            strategy,
            &sliced("gpu", replicas).replace("timeSlicing", "mps"),
        )
        .unwrap()
    };
    assert!(nvidia_plugin::offers(&mps("mixed", 2), 1, &MigLayout::default()).is_err());
    let daemon_fails = |replicas, product| {
        nvidia_plugin::find_mps_daemon_fault(&mps("none", replicas), Gpu::find(product)).is_some()
    };
    assert_eq!(
        [
            daemon_fails(48, "t4"),
            daemon_fails(49, "t4"),
            daemon_fails(17, "v100")
        ],
        [false, true, true]
    );
}

#[test]
fn variable_wins_over_the_file_and_ignored_keys_are_named() {
    let file = yaml(
        "{flags: {migStrategy: mixed}, sharing: {timeslicing: {resources: [{name: gpu, replicas: 2, rename: x}]}}}",
    );
    let options = |flag: &str| (flag == "mig-strategy").then(|| "single".to_owned());

    let config = NvidiaConfig::read(&file, &options).unwrap();
    assert_eq!(config.mig_strategy.to_string(), "single");
    assert!(
        config.sharing.is_some(),
        "Go matches a struct's fields in any case"
    );
    let ignored = find_ignored(&file, &options);
    assert_eq!(ignored.len(), 2, "{ignored:?}");
    assert!(ignored[0].contains("resources.rename") && ignored[1].contains("MIG_STRATEGY=single"));
}

#[test]
fn label_wins_over_the_default_and_that_over_the_fallbacks() {
    let pick = |names: &[&'static str], label, default, fallbacks| {
        let manager = ConfigManager {
            label: "l",
            default,
            fallbacks,
        };
        manager.pick("c", names, label).ok()
    };

    assert_eq!(pick(&["a", "b"], Some("a"), Some("b"), ""), Some(Some("a")));
    assert_eq!(
        pick(&["a", "default"], None, Some("a"), "named"),
        Some(Some("a"))
    );
    assert_eq!(
        pick(&["a", "default"], None, None, "named,single"),
        Some(Some("default"))
    );
    assert_eq!(pick(&["a"], None, None, "named,single"), Some(Some("a")));
    assert_eq!(pick(&["a"], None, None, "empty"), Some(None));
    assert_eq!(pick(&["a", "b"], None, None, "named,single"), None);
    assert_eq!(pick(&["a"], Some("b"), Some("a"), "empty"), None);
}

#[test]
fn custom_layout_must_fit_the_gpu() {
    let layout = |entry: &str| {
        let target = MigTarget {
            gpu: Gpu::find("a100"),
            gpus: 2,
            pci_device: "20b0",
            current: &MigLayout::default(),
        };
        let file = yaml(&format!(
            "{{version: v1, mig-configs: {{own: [{{mig-enabled: true, {entry}}}]}}}}"
        ));
        custom_layout(&file, "own", &target).map(|layout| layout.describe())
    };

    assert_eq!(
        layout("devices: [1], mig-devices: {3g.20gb: 1, 1g.5gb: 4}").unwrap(),
        "1 GPU into 4 of 1g.5gb, 1 of 3g.20gb"
    );
    assert_eq!(
        layout("devices: all, device-filter: '0x233010DE', mig-devices: {1g.10gb: 7}").unwrap(),
        "0 GPUs into no device"
    );
    assert!(
        layout("devices: all, mig-devices: {3g.20gb: 2, 1g.5gb: 1}")
            .unwrap_err()
            .contains("do not fit")
    );
    assert!(
        layout("devices: all, mig-devices: {3g.40gb: 1}")
            .unwrap_err()
            .contains("no profile")
    );
}

#[test]
fn dumped_labels_give_the_model_the_count_and_the_layout() {
    let read = |gpus: u32, labels: &str| {
        let mut node = NodePlan {
            gpus,
            labels: serde_json::from_value(yaml(&labels.replace('@', "nvidia.com/"))).unwrap(),
            ..NodePlan::default()
        };
        read_gpus_from_labels(&mut node);
        format!(
            "{} {}, {}",
            node.gpus,
            node.product.unwrap(),
            node.mig.describe()
        )
    };

    assert_eq!(
        read(2, "'@gpu.product': Tesla-T4-SHARED"),
        "2 Tesla-T4, 0 GPUs into no device"
    );
    assert_eq!(
        read(4, "'@gpu.product': NVIDIA-H200-MIG-3g.71gb"),
        "2 NVIDIA-H200, 2 GPUs into 4 of 3g.71gb"
    );
    assert_eq!(
        read(
            4,
            "{'@gpu.product': NVIDIA-H200, '@mig-1g.18gb.count': '8'}"
        ),
        "4 NVIDIA-H200, 2 GPUs into 8 of 1g.18gb"
    );
}

#[test]
fn gke_dump_counts_whole_gpus_and_its_plugin_gives_the_dumped_devices_back() {
    let labels = "{@accelerator: nvidia-tesla-a100, @gpu-partition-size: 2g.10gb, @max-shared-clients-per-gpu: '4'}";
    let mut node = NodePlan {
        gpus: 24,
        labels: serde_json::from_value(yaml(&labels.replace('@', "cloud.google.com/gke-")))
            .unwrap(),
        ..NodePlan::default()
    };
    read_gpus_from_labels(&mut node);

    assert_eq!(node.mig.describe(), "2 GPUs into 6 of 2g.10gb");
    assert_eq!(gke::devices_per_gpu(&node.labels, node.gpu()), Some(12));
    assert_eq!(
        self::node(1, "h100").fill_placeholders("{gkeProduct}"),
        "nvidia-h100-80gb"
    );
    assert_eq!(node.fill_placeholders("{shortProduct}"), "a100");
}

#[test]
fn dra_driver_publishes_mig_devices_in_the_place_of_their_gpu() {
    let node = node(2, "a100");
    let layout = MigLayout([(1, [("3g.20gb".into(), 2)].into())].into());
    let devices = dra::devices(dra::NVIDIA_DRIVER, &node, &layout, Some("580.65.06"));

    let names: Vec<&Value> = devices.iter().map(|device| &device["name"]).collect();
    assert_eq!(
        names,
        ["gpu-0", "gpu-1-mig-3g20gb-9-0", "gpu-1-mig-3g20gb-9-4"]
    );
    let attributes = &devices[1]["attributes"];
    assert_eq!(attributes["profile"]["string"], "3g.20gb");
    assert_eq!(attributes["productName"]["string"], "NVIDIA A100-SXM4-40GB");
    assert_eq!(attributes["driverVersion"]["version"], "580.65.6");
    assert_eq!(devices[0]["capacity"]["memory"]["value"], "40960Mi");
}

#[test]
fn worker_labels_a_device_by_its_configured_fields() {
    let pci_labels = |settings: &str| {
        let config = WorkerConfig::read(yaml(settings)).unwrap();
        let (labels, _) = config.built_in_labels(&Features::of_node(&node(1, "t4")));
        joined(
            labels.keys().filter_map(|key| key.split("/pci-").nth(1)),
            " ",
        )
    };

    assert_eq!(pci_labels("{}"), "0302_10de.present");
    assert_eq!(
        pci_labels("sources: {pci: {deviceLabelFields: [device, vendor]}}"),
        "10de_1eb8.present"
    );
    assert_eq!(
        pci_labels("sources: {pci: {deviceClassWhitelist: ['0300']}}"),
        ""
    );
    assert_eq!(pci_labels("core: {labelSources: [all, -pci]}"), "");
    assert_eq!(pci_labels("core: {labelWhiteList: ^system}"), "");

    let master =
        MasterConfig::read(yaml("{denyLabelNs: ['*'], extraLabelNs: [nvidia.com]}")).unwrap();
    assert!(
        master.why_dropped("nvidia.com/a").is_none() && master.why_dropped("amd.com/a").is_some()
    );
}

#[test]
fn rule_matches_or_misses_or_is_unknown() {
    let outcome = |conditions: &str| {
        let (features, worker) = (Features::of_node(&node(1, "t4")), WorkerConfig::default());
        let mut evaluation = Evaluation::new(&features, &worker);
        let conditions = conditions
            .replace(
                "YES",
                "{feature: pci.device, matchExpressions: {class: {op: InRegexp, value: ['^03']}}}",
            )
            .replace(
                "NO",
                "{feature: pci.device, matchExpressions: {vendor: {op: NotIn, value: [10de]}}}",
            )
            .replace(
                "MAYBE",
                "{feature: cpu.cpuid, matchExpressions: {AVX: {op: Exists}}}",
            );
        evaluation.apply(
            "r",
            &yaml(&format!("{{name: r, labels: {{a.io/b: c}}, {conditions}}}")),
        );
        let is_unknown = evaluation
            .unknown_labels
            .iter()
            .any(|own| own.covers("a.io/b"));
        (!is_unknown).then(|| evaluation.labels.contains_key("a.io/b"))
    };

    assert_eq!(outcome("matchFeatures: [YES]"), Some(true));
    assert_eq!(outcome("matchFeatures: [MAYBE, NO]"), Some(false));
    assert_eq!(outcome("matchFeatures: [MAYBE, YES]"), None);
    assert_eq!(
        outcome("matchAny: [{matchFeatures: [MAYBE]}, {matchFeatures: [YES]}]"),
        Some(true)
    );
    assert_eq!(
        outcome("matchAny: [{matchFeatures: [MAYBE]}, {matchFeatures: [NO]}]"),
        None
    );
}
