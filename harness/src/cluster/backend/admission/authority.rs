//! A certificate authority of one cluster, with which Landfall can answer the API server under any host name.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::util::error::{Context, Result};

const MAKING: &str = "making a certificate for a webhook";

/// Its key is never written anywhere.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Result<Self> {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters
            .distinguished_name
            .push(DnType::CommonName, "Landfall");
        let key = KeyPair::generate().context(MAKING)?;
        Ok(Self(
            CertifiedIssuer::self_signed(parameters, key).context(MAKING)?,
        ))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// The settings of a TLS server for `host`, a name or an address.
    pub fn server_config(&self, host: &str) -> Result<Arc<ServerConfig>> {
        let key = KeyPair::generate().context(MAKING)?;
        let parameters = CertificateParams::new([host.to_owned()]).context(MAKING)?;
        let certificate = parameters.signed_by(&key, &self.0).context(MAKING)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let builder =
            ServerConfig::builder_with_provider(crate::cluster::client::api::tls_provider().into());
        let config = builder
            .with_safe_default_protocol_versions()
            .context(MAKING)?
            .with_no_client_auth();
        Ok(Arc::new(
            config
                .with_single_cert(vec![certificate.into()], key.into())
                .context(MAKING)?,
        ))
    }
}
