//! Whole numbers in as few bytes as each needs. Nearly all need one or two.

#[inline]
pub fn push(bytes: &mut Vec<u8>, number: u64) {
    match number {
        ..0x80 => bytes.push(number as u8),
        0x80..0x4000 => bytes.extend_from_slice(&[number as u8 | 0x80, (number >> 7) as u8]),
        _ => bytes.extend_from_slice(unsigned_varint::encode::u64(number, &mut [0; 10])),
    }
}

#[inline(always)]
pub fn take(bytes: &mut &[u8]) -> Option<u64> {
    let (number, rest) = match **bytes {
        [] => return None,
        [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => take_long(bytes)?,
    };
    *bytes = rest;
    Some(number)
}

#[inline(never)]
fn take_long(bytes: &[u8]) -> Option<(u64, &[u8])> {
    unsigned_varint::decode::u64(bytes).ok()
}
