//! The `helm` step: real Helm, watched so that a hook that can't run is a finding rather than a hang.

mod command;
mod consumption;
mod render;

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::StepContext;
use crate::k8s::manifest::Manifest;
use crate::k8s::objects::{Kind, Objects};
use crate::model::judge::{self, Finding};
use crate::model::observation::{Observation, Workload};
use crate::model::plan::{Assignment, Chart, HelmPlan, Reason, Values, ValuesSource};
use crate::util::error::{Context, Error, Result};
use crate::util::hex::random_hex;
use crate::util::json::{Key, helm_path};

/// A release that is installed.
pub struct InstalledRelease {
    name: String,
    namespace: String,
    /// A folder or an archive on this machine.
    chart: PathBuf,
    layers: Vec<Values>,
    set: Vec<Assignment>,
    /// What Helm printed of it.
    record: Value,
    pub objects: Vec<Manifest>,
}

impl InstalledRelease {
    /// The version of the GPU Operator, if this is its chart and says it.
    pub fn operator_version(&self) -> Option<&str> {
        let versions = ["appVersion", "version"]
            .into_iter()
            .filter_map(|key| self.record["chart"]["metadata"][key].as_str());
        let is_the_operator = self.objects.iter().any(|object| {
            object.kind() == "ClusterPolicy" && object.api_version().starts_with("nvidia.com/")
        });
        versions
            .filter(|_| is_the_operator)
            .find(|version| crate::model::gpu_operator::is_release(version))
    }

    /// Where the value that won at `path` was given.
    fn place_of(&self, path: &[Key]) -> String {
        let own = helm_path(path);
        let overlaps = |a: &str, b: &str| {
            a.strip_prefix(b)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let sets_it = |set: &&Assignment| {
            set.text
                .split(',')
                .filter_map(|part| part.split_once('='))
                .any(|(key, _)| overlaps(key, &own) || overlaps(&own, key))
        };
        let in_file = || {
            self.layers
                .iter()
                .rev()
                .find_map(|layer| layer.places.get(path))
        };
        self.set
            .iter()
            .rev()
            .find(sets_it)
            .map(|set| &set.location)
            .or_else(in_file)
            .cloned()
            .unwrap_or("the values".into())
    }
}

impl StepContext<'_> {
    pub(super) async fn helm(&mut self, plan: &HelmPlan) -> Result<Vec<Finding>> {
        if self.is_anothers_release(plan).await? {
            let cause = format!(
                "release {} was there before; on an existing cluster, Landfall changes only what the scenario made",
                plan.release
            );
            return Ok(vec![Finding::new(Reason::ApplyRejected, cause)]);
        }
        let mut layers = vec![];
        for source in &plan.values {
            match source {
                ValuesSource::Read(values) => layers.push(values.clone()),
                ValuesSource::Generated(path) => match crate::load::read_generated_values(path) {
                    Ok(values) => layers.extend(values),
                    Err(problems) => return Ok(super::rejections(&problems)),
                },
            }
        }
        let (mut arguments, mut chart) = (vec!["uninstall".to_owned()], PathBuf::new());
        if let Some(named) = &plan.chart {
            if let Chart::Remote {
                reference, repo, ..
            } = named
            {
                self.record.secrets.add(
                    repo.iter()
                        .chain([reference])
                        .flat_map(|url| credentials_in(url)),
                );
            }
            chart = self.fetch(named).await?;
            if let Some(refusal) = self.ensure_namespace(&plan.namespace).await? {
                return Ok(vec![refusal]);
            }
            // Without the last two, an unknown field is an error, where kubectl and Helm 3 only warn.
            arguments = [
                "upgrade",
                "--install",
                "--reset-values",
                "--output=json",
                "--disable-openapi-validation",
            ]
            .map(String::from)
            .into();
            arguments.extend(
                self.helm_has("--server-side")
                    .await?
                    .then(|| "--server-side=false".into()),
            );
            for layer in &layers {
                arguments.push(self.values_flag(&layer.tree)?);
            }
            arguments.extend(
                plan.set
                    .iter()
                    .map(|set| format!("{}={}", set.flag, set.text)),
            );
        }
        // Landfall's own limit comes first, because it can say what was being waited for.
        arguments.extend([
            format!("--namespace={}", plan.namespace),
            format!("--timeout={}s", self.case.timeout.as_secs() + 60),
            plan.release.clone(),
        ]);
        if plan.chart.is_some() {
            arguments.push(chart.display().to_string());
            self.install_definitions(plan, &chart, &arguments).await?;
        }

        let before = self.cluster.cache.list_fresh().await?;
        let said = tokio::select! {
            said = self.within("Helm to end", self.run_helm(&arguments)) => said?,
            findings = self.stuck_hooks(&before) => {
                let (observation, findings) = findings?;
                self.record.observation = observation;
                return Ok(findings);
            }
        };
        self.record.warnings.extend(
            said.warnings()
                .map(|warning| format!("release {}: {warning}", plan.release)),
        );
        if let Some(complaint) = said.complaint() {
            self.cluster.cache.api.read("/livez").await?;
            self.learn_secrets_of_failed_release(plan).await?;
            return Ok(vec![Finding::new(
                Reason::ApplyRejected,
                format!("release {}: {complaint}", plan.release),
            )]);
        }
        self.releases
            .retain(|other| (&other.name, &other.namespace) != (&plan.release, &plan.namespace));
        if plan.chart.is_some() {
            let record: Value =
                serde_json::from_str(&said.output).context("reading what Helm printed")?;
            let objects = objects_of(&record, &plan.release);
            objects
                .iter()
                .for_each(|object| self.record.secrets.learn(&object.body));
            let (name, namespace) = (plan.release.clone(), plan.namespace.clone());
            // A hook may be gone before any check looks.
            let mut rendered = Objects::default();
            for (kind, object) in objects
                .iter()
                .filter_map(|own| Some((own.workload_kind()?, own)))
            {
                let mut body = object.body.clone();
                body["metadata"]["namespace"] = object.namespace().unwrap_or(&namespace).into();
                let _the_server_took_it = rendered.insert(kind, &body.to_string());
            }
            let rendered = Observation::new(rendered, Default::default());
            self.unused_stand_ins
                .retain(|own| judge::unused_stand_in(&rendered, own).is_some());
            self.releases.push(InstalledRelease {
                name,
                namespace,
                chart,
                layers,
                set: plan.set.clone(),
                record,
                objects,
            });
        }
        self.follow_the_chart().await?;
        Ok(vec![])
    }

    /// Helm 4 does not wait for a chart's `crds/` to be served, so templates that need them would race the API server.
    /// Only Helm knows which subcharts' count, so it installs them in a pass of their own. A reserved label ends that
    /// pass, after them and before anything else; whatever else is wrong is said again by the real one.
    async fn install_definitions(
        &mut self,
        plan: &HelmPlan,
        chart: &Path,
        arguments: &[String],
    ) -> Result<()> {
        let is_an_upgrade = self
            .releases
            .iter()
            .any(|own| own.name == plan.release && own.namespace == plan.namespace);
        let has_none =
            chart.is_dir() && !chart.join("crds").exists() && !chart.join("charts").exists();
        if is_an_upgrade || has_none {
            return Ok(());
        }
        let arguments = [arguments, &["--labels=owner=landfall".into()]].concat();
        let said = self
            .within(
                "Helm to install the chart's CRDs",
                self.run_helm(&arguments),
            )
            .await?;
        self.record.warnings.extend(
            said.warnings()
                .map(|warning| format!("release {}: {warning}", plan.release)),
        );
        self.until_kinds_are_served().await
    }

    /// A refusal may quote an object that was never stored. Helm has it in its record of the release, if it got that far.
    async fn learn_secrets_of_failed_release(&mut self, plan: &HelmPlan) -> Result<()> {
        let arguments = [
            "status",
            "--output=json",
            "--namespace",
            &plan.namespace,
            &plan.release,
        ]
        .map(String::from);
        let said = self
            .within("Helm to answer", self.run_helm(&arguments))
            .await?;
        let objects = objects_of(
            &serde_json::from_str(&said.output).unwrap_or_default(),
            &plan.release,
        );
        objects
            .iter()
            .for_each(|object| self.record.secrets.learn(&object.body));
        Ok(())
    }

    /// Helm would run such a release's hooks before it met the guard's refusal.
    async fn is_anothers_release(&self, plan: &HelmPlan) -> Result<bool> {
        let Some(existing) = self.cluster.existing() else {
            return Ok(false);
        };
        let secrets = format!("/api/v1/namespaces/{}/secrets", plan.namespace);
        let records: Value = self
            .cluster
            .cache
            .api
            .get(&format!(
                "{secrets}?labelSelector=owner%3Dhelm,name%3D{}",
                plan.release
            ))
            .await?;
        let mut names = records["items"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|own| own["metadata"]["name"].as_str());
        Ok(names.any(|name| {
            !existing
                .created_paths()
                .contains(&format!("{secrets}/{name}"))
        }))
    }

    /// A remote chart is pulled once for each cluster.
    async fn fetch(&self, chart: &Chart) -> Result<PathBuf> {
        let (reference, repo, version) = match chart {
            Chart::Local(path) => return Ok(path.clone()),
            Chart::Remote {
                reference,
                repo,
                version,
            } => (reference, repo, version),
        };
        let key = <sha2::Sha256 as sha2::Digest>::digest(format!("{chart:?}"));
        let folder = self
            .cluster
            .case_folder()
            .with_file_name(format!("chart-{}", crate::util::hex::hex(&key[..8])));
        let pulled = || {
            std::fs::read_dir(&folder)
                .ok()?
                .flatten()
                .map(|entry| entry.path())
                .next()
        };
        if pulled().is_none() {
            std::fs::create_dir_all(&folder).context("making a folder for a chart")?;
            let mut arguments = vec!["pull".into(), format!("--destination={}", folder.display())];
            arguments.extend(
                repo.iter()
                    .map(|repo| format!("--repo={repo}"))
                    .chain(version.iter().map(|version| format!("--version={version}"))),
            );
            // As with Docker, a registry on this machine is taken to have no TLS.
            let is_local = ["oci://localhost", "oci://127.0.0.1"].iter().any(|start| {
                reference
                    .strip_prefix(start)
                    .is_some_and(|rest| rest.starts_with([':', '/']))
            });
            arguments.extend(
                is_local
                    .then(|| "--plain-http".into())
                    .into_iter()
                    .chain(["--".into(), reference.clone()]),
            );
            if let Some(complaint) = self
                .within("the chart to be pulled", self.run_helm(&arguments))
                .await?
                .complaint()
            {
                return Err(Error::new(format!(
                    "the chart {reference} could not be pulled: {complaint}"
                )));
            }
        }
        pulled().ok_or_else(|| Error::new(format!("Helm pulled nothing for {reference}")))
    }

    /// Writes the values to a file, and returns the flag that names it.
    fn values_flag(&self, values: &Value) -> Result<String> {
        let path = self
            .cluster
            .case_folder()
            .join(format!("values-{}.json", random_hex::<6>()));
        std::fs::write(&path, values.to_string()).context("writing Helm values")?;
        // Helm reads the flag as a line of CSV, in which a comma in the path would start another file.
        Ok(format!(
            "--values=\"{}\"",
            path.to_string_lossy().replace('"', "\"\"")
        ))
    }

    /// Returns only if a hook that Helm waits for can never run.
    async fn stuck_hooks(&self, before: &Observation) -> Result<(Observation, Vec<Finding>)> {
        let is_awaited = |workload: &&Workload| {
            let is_helm_hook = workload.meta.annotations.helm_hook.is_some()
                && matches!(workload.kind, Kind::Job | Kind::Pod);
            is_helm_hook
                && before
                    .workloads
                    .iter()
                    .all(|earlier| earlier.meta.uid != workload.meta.uid)
                && !workload.meta.is_being_deleted()
        };
        let lacks_a_node = |hook: &Workload| {
            hook.wanted_pods > 0
                && hook
                    .pods
                    .iter()
                    .all(|pod| pod.node().is_none() || !pod.status.reason.is_empty())
        };
        let causes = |observation: &Observation| -> Vec<Finding> {
            let hooks = observation.workloads.iter().filter(is_awaited);
            let each = hooks.flat_map(|hook| match judge::why_unfinished(observation, hook) {
                None if lacks_a_node(hook) => judge::why_unplaced(observation, hook),
                cause => cause.into_iter().collect(),
            });
            each.collect()
        };
        loop {
            self.cluster
                .cache
                .wait_for_observation(|observation| causes(&observation).first().map(drop))
                .await?;
            let observation = self.settled().await?;
            let findings = causes(&observation);
            if !findings.is_empty() {
                return Ok((observation, findings));
            }
        }
    }
}

/// What stands before the `@` of a URL, as it is written and as tools print it.
fn credentials_in(url: &str) -> Vec<String> {
    let authority = url
        .split_once("://")
        .and_then(|(_, rest)| rest.split('/').next())
        .unwrap_or_default();
    let secret = authority
        .rsplit_once('@')
        .map(|(user, _)| user.split_once(':').map_or(user, |(_, password)| password));
    let parsed = reqwest::Url::parse(url)
        .ok()
        .and_then(|url| url.password().map(String::from));
    let decoded = secret.map(|secret| {
        percent_encoding::percent_decode_str(secret)
            .decode_utf8_lossy()
            .into_owned()
    });
    [secret.map(String::from), parsed, decoded]
        .into_iter()
        .flatten()
        .collect()
}

/// The objects of a release, with its hooks.
fn objects_of(record: &Value, release: &str) -> Vec<Manifest> {
    let hooks = record["hooks"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|hook| &hook["manifest"]);
    let documents = hooks
        .chain([&record["manifest"]])
        .filter_map(Value::as_str)
        .flat_map(crate::util::yaml::json_documents);
    documents
        .map(|body| Manifest {
            body,
            origin: format!("release {release}"),
        })
        .collect()
}
