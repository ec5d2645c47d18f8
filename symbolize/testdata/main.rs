#![no_std]

#[inline(always)]
fn mix(x: u32) -> u32 {
    x.wrapping_mul(2654435761) ^ (x >> 3)
}

#[inline(never)]
pub fn burn(n: u32) -> u32 {
    (0..n).fold(1, |sum, i| mix(sum ^ i))
}
