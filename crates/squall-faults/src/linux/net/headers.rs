//! Reads the IP and transport headers of a packet that the kernel has copied to us.

use std::net::{IpAddr, SocketAddr};

const TCP_SYN: u8 = 2;

#[derive(Clone, Copy)]
pub(super) struct Headers {
    /// The two ends. Their ports are 0 unless the protocol is TCP or UDP.
    pub(super) source: SocketAddr,
    pub(super) destination: SocketAddr,
    /// What follows the IP header. In IPv6 that may be an extension header.
    pub(super) protocol: i32,
    /// Whether it is a TCP segment with data, of a connection that is open already.
    pub(super) is_stream_data: bool,
}

fn at<const N: usize>(packet: &[u8], offset: usize) -> Option<[u8; N]> {
    packet.get(offset..)?.first_chunk().copied()
}

impl Headers {
    /// `None` if the bytes end before the ports.
    pub(super) fn of(packet: &[u8]) -> Option<Self> {
        let (source, destination, protocol, length) = match packet.first()? >> 4 {
            4 => {
                let length = usize::from(packet[0] & 0xf) * 4;
                (at::<4>(packet, 12)?.into(), at::<4>(packet, 16)?.into(), packet[9], length)
            }
            6 => (IpAddr::from(at::<16>(packet, 8)?), IpAddr::from(at::<16>(packet, 24)?), packet[6], 40),
            _ => return None,
        };
        let (protocol, rest) = (i32::from(protocol), packet.get(length..)?);
        let has_ports = [libc::IPPROTO_TCP, libc::IPPROTO_UDP].contains(&protocol);
        let port = |offset| if has_ports { at(rest, offset).map(u16::from_be_bytes) } else { Some(0) };
        let has_data =
            |[words, flags]: [u8; 2]| flags & TCP_SYN == 0 && rest.len() > usize::from(words >> 4) * 4;
        Some(Self {
            source: (source, port(0)?).into(),
            destination: (destination, port(2)?).into(),
            protocol,
            is_stream_data: protocol == libc::IPPROTO_TCP && at(rest, 12).is_some_and(has_data),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ports_and_the_data_follow_headers_of_any_length() {
        let mut packet = vec![0x46, 0, 0, 0, 0, 0, 0, 0, 64, 6, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2, 1, 1, 1, 1];
        assert!(Headers::of(&packet).is_none());
        packet.extend([0x80, 0, 0, 80, 0, 0, 0, 0, 0, 0, 0, 0, 0x60, 16, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1]);
        let bare = Headers::of(&packet).unwrap();
        assert_eq!(
            [bare.source, bare.destination].map(|end| end.to_string()),
            ["10.0.0.1:32768", "10.0.0.2:80"]
        );
        assert!(!bare.is_stream_data);
        packet.push(b'x');
        assert!(Headers::of(&packet).unwrap().is_stream_data);
    }
}
