//! Reading machine code, from a file or from a running process.

/// Fills a buffer with the code at an address, and returns how many bytes there were.
pub(crate) type ReadCode<'a> = &'a dyn Fn(u64, &mut [u8]) -> usize;

/// Code at any address, read a block at a time.
pub(super) struct Code<'a> {
    read: ReadCode<'a>,
    start: u64,
    block: Vec<u8>,
}

impl<'a> Code<'a> {
    const BLOCK: usize = 2048;

    pub fn new(read: ReadCode<'a>) -> Self {
        Self { read, start: 0, block: Vec::new() }
    }

    /// The bytes from `address` on: at least `wanted`, unless the code ends before.
    pub fn bytes_at(&mut self, address: u64, wanted: u64) -> &[u8] {
        let offset = address.wrapping_sub(self.start);
        if offset.saturating_add(wanted) > self.block.len() as u64 {
            self.start = address;
            self.block.resize(Self::BLOCK, 0);
            let count = (self.read)(address, &mut self.block);
            self.block.truncate(count);
        }
        &self.block[address.wrapping_sub(self.start) as usize..]
    }
}

/// Serves `code` as if it were loaded at `base`.
#[cfg(test)]
pub(super) fn loaded_at(base: u64, code: &[u8]) -> impl Fn(u64, &mut [u8]) -> usize + use<> {
    let code = code.to_vec();
    move |address, buffer| {
        let rest = code.get(address.wrapping_sub(base) as usize..).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        count
    }
}

/// Serves 32-bit instructions as if they were loaded at `base`.
#[cfg(test)]
pub(super) fn assembled(base: u64, words: &[u32]) -> impl Fn(u64, &mut [u8]) -> usize + use<> {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    loaded_at(base, &bytes)
}
