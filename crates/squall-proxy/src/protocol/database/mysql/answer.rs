//! Finds the end of MySQL's answer to one command.

use super::packet::{LARGEST, Packet, number};

pub(super) const IN_TRANSACTION: u16 = 1;
const MORE_RESULTS: u16 = 8;
const CURSOR_EXISTS: u16 = 0x40;
/// MariaDB reports its progress in error packets with this number.
const PROGRESS: u32 = 0xffff;

/// What the server sends next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Awaited {
    /// Packets of authentication, up to an OK.
    Login,
    /// An OK, a request for a file, or the start of a set of rows.
    Result,
    /// Definitions or rows, up to this many EOF packets.
    Ends(u8),
    /// The answer to `COM_STMT_PREPARE`.
    Preparation,
    /// This many packets, whatever they hold.
    Packets(u32),
}

/// What one packet means for the answer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    GoesOn,
    /// The server asks for a file.
    Upload,
    Prepared {
        id: u32,
        parameters: usize,
        is_done: bool,
    },
    /// The answer is over, with these status flags if it has any.
    Done(Option<u16>),
    Failed(u32),
}

impl Awaited {
    /// `omits_eof` says that the session sends no EOF packet after definitions.
    pub(super) fn advance(&mut self, packet: &Packet<'_>, omits_eof: bool) -> Progress {
        let first = packet.payload.first().copied();
        let field = |at| number::<2>(packet.payload, at).unwrap_or_default();
        match (*self, first) {
            (_, Some(0xff)) if field(1) == PROGRESS => {}
            (_, Some(0xff)) => return Progress::Failed(field(1)),
            (Self::Login, Some(0)) | (Self::Packets(..=1), _) => return Progress::Done(None),
            (Self::Packets(left), _) => *self = Self::Packets(left - 1),
            (Self::Result, Some(0)) => return self.end_result(packet.status()),
            (Self::Result, Some(0xfb)) => return Progress::Upload,
            (Self::Result, _) => *self = Self::Ends(if omits_eof { 1 } else { 2 }),
            // A row that begins with this byte has a value that fills the packet.
            (Self::Ends(left), Some(0xfe)) if packet.size < LARGEST => match packet.status() {
                status if left > 1 && status & CURSOR_EXISTS == 0 => *self = Self::Ends(left - 1),
                status => return self.end_result(status),
            },
            (Self::Preparation, _) => {
                let counts = [field(5), field(7)];
                let packets = counts.iter().map(|count| count + u32::from(*count > 0 && !omits_eof)).sum();
                *self = Self::Packets(packets);
                let id = number::<4>(packet.payload, 1).unwrap_or_default();
                return Progress::Prepared { id, parameters: counts[1] as usize, is_done: packets == 0 };
            }
            (Self::Login | Self::Ends(_), _) => {}
        }
        Progress::GoesOn
    }

    fn end_result(&mut self, status: u16) -> Progress {
        *self = Self::Result;
        if status & MORE_RESULTS == 0 { Progress::Done(Some(status)) } else { Progress::GoesOn }
    }
}
