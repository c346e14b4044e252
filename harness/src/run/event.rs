//! What a run tells its reporters. Events carry plain data, so a reporter never needs a cluster.

use std::path::PathBuf;
use std::time::Duration;

use super::CaseResult;
use crate::cluster::tools::Progress;

/// Something that has happened during a run.
pub enum Event {
    /// Another part of a tool's archive has been downloaded.
    Downloading {
        archive: String,
        /// The number of bytes received so far.
        done: u64,
        /// The size of the archive in bytes, if it is known.
        total: Option<u64>,
    },
    /// The download has ended, whether or not it succeeded.
    DownloadFinished,
    /// A cluster is about to be started or connected to.
    ClusterStarting {
        /// The name of the backend, if it starts so slowly that the user should be told.
        slow_backend: Option<&'static str>,
    },
    /// A cluster that Landfall created is ready.
    ClusterStarted { took: Duration },
    /// A cluster is being replaced, because its reset failed or it was too large to start.
    ClusterDiscarded { reason: String },
    /// A case is waiting for something.
    Waiting {
        /// The title of the case.
        case: String,
        /// Words that complete "waiting for …".
        awaited: String,
    },
    /// A case has its result. These events come in the order of the cases, whichever ran first.
    Finished(Box<CaseResult>),
    /// A cluster has been left running for the user to inspect.
    Kept {
        /// The title of the last case that ran on the cluster.
        case: String,
        kubeconfig: PathBuf,
        kubectl: PathBuf,
        /// The folder whose removal stops the cluster.
        folder: PathBuf,
    },
}

impl From<Progress> for Event {
    fn from(progress: Progress) -> Self {
        match progress {
            Progress::Downloading {
                archive,
                done,
                total,
            } => Self::Downloading {
                archive,
                done,
                total,
            },
            Progress::Installed => Self::DownloadFinished,
        }
    }
}
