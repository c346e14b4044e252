//! The commands that only read a cluster: `check`, `explain` and `capture`.

use std::io::Write;
use std::time::Instant;

use super::arguments::{Capture, Check, Explain, Format, Origin};
use super::exit::Exit;
use super::input::{Choice, bad_input};
use crate::cluster::read::{Extent, Reading, Source};
use crate::k8s::objects::Kind;
use crate::model::observation::Observation;
use crate::model::plan::{Purpose, Set};
use crate::report::terminal::{Terminal, print_stderr, print_stdout, record_write_result};
use crate::report::{ReportFolder, explanation};
use crate::run::{self, Event};
use crate::util::error::{CommandError, Context, Error, Result};
use crate::util::text::{printable, shell_quote};
use crate::util::yaml::Problem;

impl Origin {
    fn source(&self) -> Source {
        if self.from.is_empty() {
            Source::Live {
                kubeconfig: self.kubeconfig.clone(),
                context: self.context.clone(),
            }
        } else {
            Source::Files(self.from.clone())
        }
    }

    /// A reading that has these kinds, or the exit code of bad input.
    async fn read(
        &self,
        extent: Extent,
        needed: &[Kind],
    ) -> Result<Result<(Reading, Observation), Exit>> {
        let foreign = match self.hints.foreign() {
            Ok(foreign) => foreign,
            Err(exit) => return Ok(Err(exit)),
        };
        let reading = match self.source().read(extent, &Default::default()).await {
            Ok(reading) => reading,
            Err(CommandError::Broken(fault)) => return Err(fault),
            Err(CommandError::BadInput(problems)) => return Ok(Err(bad_input(&problems))),
        };
        let missing = needed
            .iter()
            .find(|kind| reading.gaps.kinds.contains(kind))
            .map(|kind| format!("the {} holds no {}s", reading.form, kind.name()));
        let observation = reading.observe(&foreign, &[]);
        let idle = (observation.workloads.is_empty() && reading.form != "live")
            .then(|| format!("the {} holds no workloads", reading.form));
        match reading.gaps.everything.clone().or(missing).or(idle) {
            Some(gap) => Ok(Err(bad_input(&[Problem::new(format!(
                "{gap}; use `kubectl get nodes,ds,deploy,rs,sts,jobs,pods -A -o json`"
            ))]))),
            None => Ok(Ok((reading, observation))),
        }
    }
}

pub async fn check(arguments: &Check) -> Result<Exit> {
    let started = Instant::now();
    let _unwritable = ReportFolder::clear(&arguments.report_dir).map(drop);
    let (Choice { cases, shard, .. }, foreign) = match arguments
        .origin
        .hints
        .foreign()
        .and_then(|foreign| Ok((arguments.input.cases(Purpose::Check, true)?, foreign)))
    {
        Ok(input) => input,
        Err(exit) => return Ok(exit),
    };
    let results = match run::check(&cases, &arguments.origin.source(), &foreign).await {
        Ok(results) => results,
        Err(problems) => return Ok(bad_input(&problems)),
    };
    let (mut terminal, mut folder) = (
        Terminal::default(),
        ReportFolder::open(&arguments.report_dir, shard)?,
    );
    for result in results {
        terminal.show(&Event::Finished(result.clone().into()));
        folder.add(result)?;
    }
    super::session::conclude(&folder, &arguments.report_dir, started)
}

pub async fn explain(arguments: &Explain) -> Result<Exit> {
    let mut observation = match arguments
        .origin
        .read(Extent::Workloads, &[Kind::Node])
        .await?
    {
        Ok((_, observation)) => observation,
        Err(exit) => return Ok(exit),
    };
    if let Some(text) = &arguments.workload {
        let name = if text.contains('/') || text == "operands" {
            text.clone()
        } else {
            format!("*/{text}")
        };
        let item = if name == "operands" {
            Ok(crate::model::plan::WorkloadItem::Operands)
        } else {
            name.parse().map(crate::model::plan::WorkloadItem::Name)
        };
        let chosen = item.and_then(|item| {
            observation
                .workloads_in(&Set::of(item))
                .map_err(|unmatched| unmatched[0].message.clone())
        });
        match chosen.map(|workloads| workloads.into_iter().cloned().collect()) {
            Ok(workloads) => observation.workloads = workloads,
            Err(message) => return Ok(bad_input(&[Problem::new(message)])),
        }
    }
    if arguments.output == Format::Json {
        let mut output = std::io::BufWriter::new(std::io::stdout().lock());
        let written =
            explanation::write_json(&observation, &mut output).map_err(std::io::Error::from);
        record_write_result(
            written
                .and_then(|()| writeln!(output))
                .and_then(|()| output.flush()),
        );
    } else if observation.workloads.is_empty() {
        print_stderr("The cluster has no workloads.");
    } else {
        print_stdout(explanation::text(
            &observation,
            arguments.workload.is_some(),
        ));
    }
    // The process ends here, and freeing each label of a large cluster would take a tenth of its time.
    std::mem::forget(observation);
    Ok(Exit::Passed)
}

pub async fn capture(arguments: &Capture) -> Result<Exit> {
    let folder = &arguments.output;
    if std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Ok(bad_input(&[Problem::new(format!(
            "{} is not empty; name a new folder",
            folder.display()
        ))]));
    }
    let (reading, observation) = match arguments
        .origin
        .read(Extent::Replay, &[Kind::Node, Kind::Pod])
        .await?
    {
        Ok(read) => read,
        Err(exit) => return Ok(exit),
    };
    if observation.objects.nodes.is_empty() {
        return Err(Error::new("the cluster has no nodes to capture"));
    }
    let writing = format!("writing to {}", folder.display());
    std::fs::create_dir_all(folder).context(&writing)?;
    for (name, documents) in
        crate::cli::capture::scenario::files(&reading, &observation, arguments.anonymize)
    {
        let texts: Vec<String> = documents
            .iter()
            .map(|document| serde_saphyr::to_string(document).context(&writing))
            .collect::<Result<_>>()?;
        std::fs::write(folder.join(name), texts.join("---\n")).context(&writing)?;
    }
    print_stdout(printable(&format!(
        "Captured. Read the files before you share them, and replay them with: landfall run {}",
        shell_quote(&folder.to_string_lossy())
    )));
    Ok(Exit::Passed)
}
