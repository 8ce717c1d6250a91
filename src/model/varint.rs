//! Whole numbers in as few bytes as each needs.

pub fn push(bytes: &mut Vec<u8>, number: u64) {
    match u8::try_from(number) {
        Ok(small @ ..0x80) => bytes.push(small),
        _ => bytes.extend(unsigned_varint::encode::u64(number, &mut [0; 10])),
    }
}

#[inline]
pub fn take(bytes: &mut &[u8]) -> Option<u64> {
    let (number, rest) = unsigned_varint::decode::u64(bytes).ok()?;
    *bytes = rest;
    Some(number)
}
