//! Anonymous memory that is made resident a page at a time, and kept until it is given back.

use std::io;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};
use rustix::param::page_size;

/// How many pages one call of `mincore` is asked about.
const PAGES_AT_ONCE: usize = 1 << 16;

pub(crate) struct Mapping {
    bytes: &'static mut [u8],
    /// The length of the touched part: a whole number of pages, or the whole mapping.
    touched: usize,
    /// The advice that frees pages of this sort of mapping.
    release: Advice,
}

impl Mapping {
    pub(crate) fn private(length: u64) -> io::Result<Self> {
        Self::reserve(length, MapFlags::PRIVATE, Advice::LinuxDontNeed)
    }

    /// Memory that the kernel keeps in the page cache, as it does a tmpfs file, and frees when this process ends.
    pub(crate) fn shared(length: u64) -> io::Result<Self> {
        Self::reserve(length, MapFlags::SHARED, Advice::LinuxRemove)
    }

    fn reserve(length: u64, sharing: MapFlags, release: Advice) -> io::Result<Self> {
        let length = isize::try_from(length).map_err(|_| io::ErrorKind::OutOfMemory)?.unsigned_abs();
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let flags = sharing | MapFlags::NORESERVE;
        // SAFETY: the kernel chooses the address, so nothing that is in use is replaced.
        let start = unsafe { mmap_anonymous(std::ptr::null_mut(), length, access, flags) }?;
        // SAFETY: these are `length` writable zero bytes, known only to this slice and never unmapped.
        let bytes = unsafe { std::slice::from_raw_parts_mut(start.cast(), length) };
        Ok(Self { bytes, touched: 0, release })
    }

    pub(crate) fn touched(&self) -> u64 {
        self.touched as u64
    }

    pub(crate) fn touch_up_to(&mut self, end: u64) {
        while self.touched() < end && self.touched < self.bytes.len() {
            let next = (self.touched + page_size()).min(self.bytes.len());
            // No two pages are alike and none is all zeros, so the kernel cannot merge them.
            let stamp = (self.touched + 1).to_le_bytes();
            let length = stamp.len().min(next - self.touched);
            self.bytes[self.touched..][..length].copy_from_slice(&stamp[..length]);
            self.touched = next;
        }
    }

    /// Gives back the whole pages beyond `end`.
    pub(crate) fn release_beyond(&mut self, end: u64) -> io::Result<()> {
        let kept = (end.min(self.touched()) as usize).next_multiple_of(page_size());
        if kept < self.touched {
            let part = &mut self.bytes[kept..self.touched];
            // SAFETY: `part` starts on a page and is borrowed by nothing else. It stays mapped, as zeros.
            unsafe { madvise(part.as_mut_ptr().cast(), part.len(), self.release) }?;
            self.touched = kept;
        }
        Ok(())
    }

    /// The bytes that are in memory now, and not in swap.
    pub(crate) fn resident(&self) -> io::Result<u64> {
        let mut states = vec![0u8; PAGES_AT_ONCE];
        let mut pages = 0;
        for part in self.bytes[..self.touched].chunks(PAGES_AT_ONCE * page_size()) {
            // SAFETY: `part` is mapped and starts on a page, and `states` has a byte for each of its pages.
            if unsafe { libc::mincore(part.as_ptr().cast_mut().cast(), part.len(), states.as_mut_ptr()) } != 0
            {
                return Err(io::Error::last_os_error());
            }
            pages +=
                states[..part.len().div_ceil(page_size())].iter().filter(|state| *state & 1 == 1).count();
        }
        Ok((pages * page_size()).min(self.touched) as u64)
    }
}
