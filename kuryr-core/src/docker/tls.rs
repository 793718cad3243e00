//! The plugin protocol over TLS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Timeout, timeout};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::server::TlsStream;
use tokio_rustls::{Accept, TlsAcceptor};
use tracing::debug;

use super::server::{Listener, Server, listen};
use crate::error::Cause;
use crate::{Error, Result};

const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
const MOST_HANDSHAKES: usize = 64;

impl Server {
    /// Like [`bind_tcp`](Self::bind_tcp), with a certificate chain and its key in PEM. Clients
    /// are no more authenticated than without.
    pub async fn bind_tls(address: SocketAddr, certificates: &[u8], key: &[u8]) -> Result<Self> {
        let configure = || -> Result<ServerConfig, Cause> {
            let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<_, _>>()?;
            let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
            let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
            Ok(builder.with_single_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?)
        };
        let unusable =
            |cause| Error::invalid("cannot use the certificate and its key").caused_by(cause);
        let acceptor = Arc::new(configure().map_err(unusable)?).into();
        let listener = listen(address).await?;
        Ok(Self(Listener::Tls(TlsListener {
            listener,
            acceptor,
            handshakes: FuturesUnordered::new(),
        })))
    }
}

/// Shakes hands with several clients at once, so that a silent one holds up no other.
pub(super) struct TlsListener {
    listener: TcpListener,
    acceptor: TlsAcceptor,
    handshakes: FuturesUnordered<Timeout<Accept<TcpStream>>>,
}

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = ();

    async fn accept(&mut self) -> (Self::Io, ()) {
        loop {
            let accepted = axum::serve::Listener::accept(&mut self.listener);
            tokio::select! {
                (stream, _) = accepted, if self.handshakes.len() < MOST_HANDSHAKES => {
                    self.handshakes.push(timeout(HANDSHAKE_WITHIN, self.acceptor.accept(stream)));
                }
                Some(outcome) = self.handshakes.next() => match outcome.map_err(io::Error::from).flatten() {
                    Ok(stream) => return (stream, ()),
                    Err(error) => debug!(%error, "a TLS handshake failed"),
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for TlsListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listener.fmt(f)
    }
}
