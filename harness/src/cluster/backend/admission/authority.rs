//! The certificate authority with which Landfall answers the API server under any host name.
//!
//! Each cluster has its own. Its private key stays in memory and must never be written anywhere.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::cluster::client::api::tls_provider;
use crate::util::error::{Context, Result};

const ERROR_CONTEXT: &str = "making a certificate for a webhook";

/// A self-signed certificate authority that issues server certificates on demand.
pub struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl CertificateAuthority {
    pub fn new() -> Result<Self> {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters
            .distinguished_name
            .push(DnType::CommonName, "Landfall");

        let key = KeyPair::generate().context(ERROR_CONTEXT)?;
        let issuer = CertifiedIssuer::self_signed(parameters, key).context(ERROR_CONTEXT)?;
        Ok(Self { issuer })
    }

    /// Returns the certificate that the API server has to trust.
    pub fn certificate_pem(&self) -> String {
        self.issuer.pem()
    }

    /// Issues a certificate for `host`, a DNS name or an IP address, and returns the settings of a
    /// TLS server that presents it.
    pub fn server_config(&self, host: &str) -> Result<Arc<ServerConfig>> {
        let key = KeyPair::generate().context(ERROR_CONTEXT)?;
        let parameters = CertificateParams::new([host.to_owned()]).context(ERROR_CONTEXT)?;
        let certificate = parameters
            .signed_by(&key, &self.issuer)
            .context(ERROR_CONTEXT)?;
        let private_key = PrivatePkcs8KeyDer::from(key.serialize_der());

        let config = ServerConfig::builder_with_provider(tls_provider().into())
            .with_safe_default_protocol_versions()
            .context(ERROR_CONTEXT)?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], private_key.into())
            .context(ERROR_CONTEXT)?;
        Ok(Arc::new(config))
    }
}
