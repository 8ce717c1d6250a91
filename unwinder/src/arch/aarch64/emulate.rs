//! What instructions do to the values that [`follow`] tracks.

use super::decode::{Instruction, Transfer};
use super::registers::{FP, GENERAL_COUNT, LR, SP};
use crate::arch::code::{Code, ReadCode};
use crate::arch::emulate::{self, Loads, Outcome, Value, follow};
use crate::rule::Rule;

const CALLEE_SAVED: [u16; 11] = [19, 20, 21, 22, 23, 24, 25, 26, 27, 28, FP];

type Path = emulate::Path<GENERAL_COUNT>;

/// Follows the code at `address` to a return. The caller must check the frame that this gives.
pub(crate) fn rule_from_code(address: u64, read: ReadCode) -> Option<Rule> {
    let mut code = Code::new(read);
    follow(address, |path, loads| match Instruction::at(&mut code, path.address) {
        Some(instruction) => step(instruction, path, loads),
        None => Outcome::DeadEnd,
    })
}

fn step(instruction: Instruction, path: &mut Path, loads: &mut Loads) -> Outcome {
    path.address = path.address.wrapping_add(4);
    let value = |number: u16| path.registers[usize::from(number)];
    let constant = |number| value(number)?.as_constant();
    let exit_rule = |link| {
        let frame = value(SP)?;
        loads.rule(path, frame, loads.place(value(link), frame), &CALLEE_SAVED)
    };
    match instruction {
        Instruction::Add { to, from, amount } => {
            let from = from.map_or(Some(Value::constant(0)), value);
            path.registers[usize::from(to)] = from.map(|from| from.plus(amount));
        }
        Instruction::AddRegister { to, from, other, subtracts } => {
            let amount = constant(other).map(|n| if subtracts { n.wrapping_neg() } else { n });
            path.registers[usize::from(to)] = value(from).zip(amount).map(|(v, n)| v.plus(n));
        }
        Instruction::Insert { to, bits, shift } => {
            let insert = |old| Value::constant(old & !(0xffff << shift) | i64::from(bits) << shift);
            path.registers[usize::from(to)] = constant(to).map(insert);
        }
        Instruction::LoadLiteral { to, .. } => path.registers[usize::from(to)] = None,
        Instruction::Transfer(transfer) => move_words(transfer, path, loads),
        Instruction::Overwrite(registers) => {
            registers.into_iter().flatten().for_each(|to| path.registers[usize::from(to)] = None);
        }
        Instruction::Other => {}
        Instruction::Jump(to) => path.address = to,
        Instruction::Call(_) => path.call(SP, &CALLEE_SAVED),
        Instruction::ConditionalJump(to) => return Outcome::Fork(to),
        Instruction::JumpTo(_) => return Outcome::IndirectJump(exit_rule(LR)),
        Instruction::Return(link) => return Outcome::Return(exit_rule(link)),
        Instruction::Trap => return Outcome::DeadEnd,
    }
    Outcome::Continue
}

fn move_words(transfer: Transfer, path: &mut Path, loads: &mut Loads) {
    let Transfer { is_load, registers, is_whole, base, offset, step } = transfer;
    let start = path.registers[usize::from(base)];
    path.registers[usize::from(base)] = start.map(|start| start.plus(step));
    for (register, distance) in registers.into_iter().zip([0, 8]) {
        let Some(register) = register.map(usize::from) else { continue };
        let address = start.filter(|_| is_whole).map(|start| start.plus(offset + distance));
        if is_load {
            path.registers[register] = loads.load(path, address);
        } else {
            path.store(address, path.registers[register]);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::arch::code::assembled;
    use crate::rule::{Cfa, Saved};

    type Parts = (Cfa, Saved, Vec<(u16, Saved)>);

    fn rule_at(index: u64, words: &[u32]) -> Option<Parts> {
        let rule = rule_from_code(4 * index, &assembled(0, words))?;
        Some((rule.cfa, rule.return_address, rule.saved))
    }

    fn above(number: u16, offset: i64) -> Cfa {
        Cfa::Register { number, offset }
    }

    #[test]
    fn a_kernel_in_the_style_of_openblas_returns_through_the_link_register() {
        let kernel = [
            0xd102_c3ff, // sub sp, sp, #176
            0xa905_4ff2, // stp x18, x19, [sp, #80]
            0x4e61_cc1e, // fmla v30.2d, v0.2d, v1.2d
            0x65e1_001e, // fmla z30.d, p0/m, z0.d, z1.d
            0xf100_0673, // subs x19, x19, #1
            0x54ff_ffa1, // b.ne .-12
            0xa945_4ff2, // ldp x18, x19, [sp, #80]
            0x9102_c3ff, // add sp, sp, #176
            0xd65f_03c0, // ret
        ];
        let link = || Saved::InRegister(LR);
        assert_eq!(rule_at(0, &kernel), Some((above(SP, 0), link(), vec![])));
        assert_eq!(rule_at(1, &kernel), Some((above(SP, 176), link(), vec![])));
        let saved = vec![(19, Saved::AtCfa(-88))];
        assert_eq!(rule_at(3, &kernel), Some((above(SP, 176), link(), saved)));
        assert_eq!(rule_at(8, &kernel), Some((above(SP, 0), link(), vec![])));
    }

    #[test]
    fn a_signed_return_address_is_found_at_the_bottom_of_a_large_frame() {
        let function = [
            0x9400_0040, // bl .+0x100
            0xa940_7bfd, // ldp x29, x30, [sp]
            0xd284_680c, // mov x12, #0x2340
            0xf2a0_002c, // movk x12, #0x1, lsl #16
            0x8b2c_63ff, // add sp, sp, x12
            0xd65f_0bff, // retaa
        ];
        let saved = vec![(FP, Saved::AtCfa(-0x12340))];
        assert_eq!(
            rule_at(0, &function),
            Some((above(SP, 0x12340), Saved::AtCfa(-0x12338), saved))
        );
    }

    #[test]
    fn a_stack_pointer_kept_in_the_frame_pointer_is_found() {
        let function = [
            0x043f_57df, // addvl sp, sp, #-2
            0x9100_03bf, // mov sp, x29
            0xa8c2_7bfd, // ldp x29, x30, [sp], #32
            0xd503_23bf, // autiasp
            0xd61f_0200, // br x16
        ];
        let saved = vec![(FP, Saved::AtCfa(-32))];
        assert_eq!(rule_at(0, &function), Some((above(FP, 32), Saved::AtCfa(-24), saved)));
    }

    #[test]
    fn code_after_a_call_that_never_returns_gives_no_rule() {
        assert_eq!(rule_at(0, &[0x9400_0040, 0xd65f_03c0]), None, "bl; ret");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn words_without_a_way_out_give_no_rule(words in prop::collection::vec(any::<u32>(), 0..200)) {
            let is_way_out = |word: &u32| word >> 25 == 0b110_1011;
            let closed: Vec<u32> = words.into_iter().filter(|word| !is_way_out(word)).collect();
            for index in 0..closed.len() {
                prop_assert_eq!(rule_at(index as u64, &closed), None);
            }
        }
    }
}
