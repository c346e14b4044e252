//! Fresh keys and tokens for one control plane.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::json;

use crate::util::error::{Context, Result};
use crate::util::hex::random_hex;
use crate::util::process::workspace::Workspace;

/// Each has the user and the rights that it has in any cluster, since a webhook or a policy may go by who asks.
const COMPONENTS: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];

pub struct Credentials {
    pub tokens: Vec<String>,
    /// That of the scenario's user.
    pub kubeconfig: String,
}

impl Credentials {
    /// Writes the files that the components' flags name.
    pub fn write(workspace: &Workspace, port: u16) -> Result<Self> {
        let making = "making the cluster's keys";
        let serving =
            rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).context(making)?;
        let certificate = serving.cert.pem();
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": BASE64.encode(&certificate)});
        let mut tokens = vec![];
        let mut token_file = String::new();
        let mut add_user = |user: &str, group: &str| {
            let token = random_hex::<24>();
            token_file += &format!("{token},{user},{user},{group}\n");
            tokens.push(token.clone());
            let kubeconfig = json!({
                "apiVersion": "v1", "kind": "Config", "current-context": "landfall",
                "clusters": [{"name": "landfall", "cluster": cluster}],
                "users": [{"name": "landfall", "user": {"token": token}}],
                "contexts": [{"name": "landfall", "context": {"cluster": "landfall", "user": "landfall"}}],
            });
            kubeconfig.to_string()
        };
        let kubeconfig = add_user("landfall", "system:masters");
        for program in COMPONENTS {
            let kubeconfig = add_user(&format!("system:{program}"), "system:authenticated");
            workspace.write(&format!("{program}.kubeconfig"), kubeconfig)?;
        }
        workspace.write("serving.crt", certificate)?;
        workspace.write("serving.key", serving.signing_key.serialize_pem())?;
        let accounts = rcgen::KeyPair::generate().context(making)?;
        workspace.write("accounts.key", accounts.serialize_pem())?;
        workspace.write("accounts.pub", accounts.public_key_pem())?;
        workspace.write("tokens.csv", token_file)?;
        workspace.write("kubeconfig", &kubeconfig)?;
        Ok(Self { tokens, kubeconfig })
    }
}
