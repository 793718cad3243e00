use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use super::DEADLINE;
use crate::Netns;

/// Enough for many full-sized frames, which a wrong MTU or checksum would stop.
const BYTES: usize = 64 * 1024;

/// Opens a TCP connection from `client` to `address` in `server`, and has 64 KiB echoed over it.
///
/// # Panics
///
/// If they do not come back.
pub fn assert_traffic(client: &Netns, server: &Netns, address: IpAddr) {
    let listener = server.run(|| TcpListener::bind((address, 0))).unwrap().expect("listen");
    let target = listener.local_addr().unwrap();
    let near = client.run(|| TcpStream::connect_timeout(&target, DEADLINE)).unwrap();
    let near = near.unwrap_or_else(|error| panic!("cannot connect to {target}: {error}"));
    let (far, _) = listener.accept().unwrap();
    for stream in [&near, &far] {
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_write_timeout(Some(DEADLINE)).unwrap();
        // A connection that is still saying goodbye would keep its namespace alive.
        rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO)).unwrap();
    }
    let sent: Vec<u8> = (0..=250).cycle().take(BYTES).collect();
    for (mut from, mut to) in [(&near, &far), (&far, &near)] {
        let mut received = vec![0; BYTES];
        thread::scope(|scope| {
            scope.spawn(|| from.write_all(&sent).expect("send"));
            to.read_exact(&mut received).expect("receive");
        });
        assert!(received == sent, "the data changed on its way");
    }
}
