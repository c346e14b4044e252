//! Fresh keys and a token for one control plane.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::json;

use crate::fault::{Context, Result};
use crate::workspace::{Workspace, random_hex};

pub struct Credentials {
    pub token: String,
    pub kubeconfig: String,
}

impl Credentials {
    /// Writes the files that the components' flags name.
    pub fn write(workspace: &Workspace, port: u16) -> Result<Self> {
        let making = "making the cluster's keys";
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).context(making)?;
        let (token, certificate) = (random_hex::<24>(), serving.cert.pem());
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": BASE64.encode(&certificate)});
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "landfall",
            "clusters": [{"name": "landfall", "cluster": cluster}],
            "users": [{"name": "landfall", "user": {"token": token}}],
            "contexts": [{"name": "landfall", "context": {"cluster": "landfall", "user": "landfall"}}],
        });
        let kubeconfig = kubeconfig.to_string();
        workspace.write("serving.crt", certificate)?;
        workspace.write("serving.key", serving.signing_key.serialize_pem())?;
        let accounts = rcgen::KeyPair::generate().context(making)?;
        workspace.write("accounts.key", accounts.serialize_pem())?;
        workspace.write("accounts.pub", accounts.public_key_pem())?;
        workspace.write("tokens.csv", format!("{token},landfall,landfall,system:masters\n"))?;
        workspace.write("kubeconfig", &kubeconfig)?;
        Ok(Self { token, kubeconfig })
    }
}
