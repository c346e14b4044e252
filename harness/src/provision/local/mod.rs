//! The `local` backend: a real control plane as child processes, and simulated kubelets.

mod control_plane;
mod credentials;
mod kubelets;
mod nodes;
mod reset;
mod store;

use std::path::{Path, PathBuf};

use tokio_util::task::AbortOnDropHandle;

pub use kubelets::unfinished;
pub use nodes::add_nodes;

use crate::fault::{Fault, Result};
use crate::observe::live::Mirror;
use crate::tools::Tools;
use control_plane::ControlPlane;
use reset::Baseline;

pub struct Local {
    _kubelets: AbortOnDropHandle<()>,
    plane: ControlPlane,
    baseline: Baseline,
    is_used: bool,
}

impl Local {
    pub async fn start(tools: &Tools) -> Result<(Self, Mirror)> {
        let (plane, api) = ControlPlane::start(tools).await?;
        let baseline = Baseline::take(plane.folder()).await?;
        let mirror = Mirror::start(api);
        let kubelets = AbortOnDropHandle::new(tokio::spawn(kubelets::simulate(mirror.clone())));
        Ok((Self { _kubelets: kubelets, plane, baseline, is_used: false }, mirror))
    }

    pub async fn reset(&mut self, mirror: &Mirror) -> Result<()> {
        if std::mem::replace(&mut self.is_used, true) {
            self.plane.mark_logs();
            self.baseline.restore(mirror).await?;
        }
        Ok(())
    }

    pub fn folder(&self) -> &Path {
        self.plane.folder()
    }

    pub fn kubeconfig(&self) -> &str {
        &self.plane.credentials.kubeconfig
    }

    pub fn token(&self) -> &str {
        &self.plane.credentials.token
    }

    pub fn logs(&self) -> Vec<(String, String)> {
        self.plane.logs()
    }

    pub fn breakage(&self) -> Option<Fault> {
        self.plane.breakage()
    }

    pub fn keep(self) -> Result<PathBuf> {
        self.plane.keep()
    }
}
