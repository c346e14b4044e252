//! The proxy side of HTTP CONNECT, which the API server's egress selector uses to open connections.
//!
//! This module never dials. The caller decides where each connection goes.

use std::io;
use std::net::SocketAddr;

use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional,
};
use tokio::net::UnixStream;

use crate::util::error::{Context, Error, Result};

const READ_CONTEXT: &str = "reading a request for a connection";
const REDIRECT_PREFIX: &str = "HTTP/1.1 307 ";
const WRITE_CONTEXT: &str = "answering a request for a connection";

/// A CONNECT request that has been read but not yet answered.
pub struct Tunnel {
    /// The host to connect to. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    /// The request line and the headers, kept so that they can be forwarded.
    request_head: String,
    client: BufReader<UnixStream>,
}

impl Tunnel {
    /// Reads a CONNECT request from a new connection.
    pub async fn read_request(stream: UnixStream) -> Result<Self> {
        let mut client = BufReader::new(stream);
        let mut request_head = String::new();
        while !request_head.ends_with("\r\n\r\n") {
            let bytes_read = client
                .read_line(&mut request_head)
                .await
                .context(READ_CONTEXT)?;
            if bytes_read == 0 {
                return Err(Error::new(format!("{READ_CONTEXT}: it is cut short")));
            }
        }

        let Some((host, port)) = parse_host_and_port(&request_head) else {
            return Err(Error::new(format!("{READ_CONTEXT}: it names no address")));
        };
        let host = host.trim_matches(['[', ']']).to_owned();
        let port: u16 = port.parse().context(READ_CONTEXT)?;
        Ok(Self {
            host,
            port,
            request_head,
            client,
        })
    }

    /// Tells the client that it is connected, and returns the stream. The caller then acts as the
    /// server.
    pub async fn accept(mut self) -> Result<BufReader<UnixStream>> {
        self.send("HTTP/1.1 200 OK\r\n\r\n").await?;
        Ok(self.client)
    }

    /// Copies data between the client and `server` until the connection closes. If `server` is an
    /// error, the client gets a 502 with the reason instead.
    pub async fn relay_to(
        self,
        server: io::Result<impl AsyncRead + AsyncWrite + Unpin>,
    ) -> Result<()> {
        match server {
            Ok(mut server) => {
                let mut client = self.accept().await?;
                copy_bidirectional(&mut client, &mut server)
                    .await
                    .context(WRITE_CONTEXT)?;
            }
            Err(error) => self.refuse(&error.to_string()).await?,
        }
        Ok(())
    }

    /// Answers with a 502, whose `reason` the API server quotes.
    pub async fn refuse(mut self, reason: &str) -> Result<()> {
        self.send(&format!("HTTP/1.1 502 {reason}\r\n\r\n")).await
    }

    /// Tells a proxy that called [`Self::forward_to`] to connect to `address` itself.
    pub async fn redirect(mut self, address: &str) -> Result<()> {
        self.send(&format!("{REDIRECT_PREFIX}{address}\r\n\r\n"))
            .await
    }

    /// Forwards the request to another proxy, which answers it, and copies data both ways. If that
    /// proxy redirects it, the request is returned unanswered, with the new address.
    pub async fn forward_to(mut self, proxy: UnixStream) -> Result<Option<(Self, SocketAddr)>> {
        let mut proxy = BufReader::new(proxy);
        proxy
            .write_all(self.request_head.as_bytes())
            .await
            .context(WRITE_CONTEXT)?;
        let mut status = String::new();
        proxy.read_line(&mut status).await.context(WRITE_CONTEXT)?;
        if let Some(address) = status.strip_prefix(REDIRECT_PREFIX) {
            return Ok(Some((self, address.trim().parse().context(WRITE_CONTEXT)?)));
        }

        self.send(&status).await?;
        copy_bidirectional(&mut self.client, &mut proxy)
            .await
            .context(WRITE_CONTEXT)?;
        Ok(None)
    }

    async fn send(&mut self, text: &str) -> Result<()> {
        let written = self.client.write_all(text.as_bytes()).await;
        written.context(WRITE_CONTEXT)
    }
}

/// Splits the address in a request that starts with `CONNECT host:port HTTP/1.1`.
fn parse_host_and_port(request_head: &str) -> Option<(&str, &str)> {
    let address = request_head.strip_prefix("CONNECT ")?.split(' ').next()?;
    address.rsplit_once(':')
}
