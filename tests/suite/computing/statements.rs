//! The statements of a random program. Each one changes `x`, or stores it.

use super::program::Program;

/// Where a statement stands.
#[derive(Clone, Copy)]
pub struct Place {
    is_in_kernel: bool,
    /// Whether all lanes get here together, so that a barrier is allowed.
    is_uniform: bool,
    depth: usize,
}

impl Place {
    pub const KERNEL: Self = Self { is_in_kernel: true, is_uniform: true, depth: 0 };
    pub const COLLECTIVE: Self = Self { is_in_kernel: false, ..Self::KERNEL };
    pub const FUNCTION: Self = Self { is_uniform: false, ..Self::COLLECTIVE };
}

const DEEPEST: usize = 1;

impl Program {
    pub fn statements(&mut self, place: Place, count: usize) -> String {
        let mut text = String::new();
        for _ in 0..count {
            let statement = std::iter::repeat_with(|| self.statement(place)).flatten().next();
            text += &format!("{}\n", statement.unwrap());
        }
        text + &self.arithmetic()
    }

    /// `None` if the kind that was drawn cannot stand in this place.
    fn statement(&mut self, place: Place) -> Option<String> {
        match self.random.u32(..24) {
            0..=3 => Some(format!("x = {}(x);", self.random.choice(&self.functions)?)),
            4 if place.is_uniform => {
                Some(format!("x = {}(x);", self.random.choice(&self.collectives)?))
            }
            5..=8 => self.random.choice(&self.variables)?.device_read.clone(),
            9..=11 => self.random.choice(&self.variables)?.device_write.clone(),
            12 | 13 if !place.is_in_kernel => {
                Some(format!("x = crowd<{}>(x);", self.random.u32(10..70)))
            }
            14 if self.random.bool() => Some("x = recurse(x, x & 3);".to_owned()),
            15 if place.is_uniform => Some(self.exchange(place)),
            14 => Some("x += print(x);".to_owned()),
            16..=18 => self.pointer_use(),
            19.. if place.depth < DEEPEST => Some(self.compound(place)),
            _ => None,
        }
    }

    fn arithmetic(&mut self) -> String {
        let odd = self.random.u32(..) | 1;
        let shift = self.random.u32(1..32);
        match self.random.u32(..8) {
            0 => format!("x ^= x >> {shift};"),
            1 => format!("x = x << {shift} | x >> (32 - {shift});"),
            2 => format!("x += x / (THREAD + {shift});"),
            3 => format!("x += u32(u64(x) * {odd}u >> {shift});"),
            4 => format!("x += GROUP_SIZE * {shift};"),
            _ => format!("x = x * {odd}u + {shift};"),
        }
    }

    /// A statement with others inside, across which it keeps a mask, LDS or scratch alive.
    fn compound(&mut self, place: Place) -> String {
        let inner = Place { depth: place.depth + 1, ..place };
        let divergent = Place { is_uniform: false, ..inner };
        let bit = self.random.u32(..30);
        let is_behind_pointer = self.features.has_pointer_calls && self.pointees.is_empty();
        let may_use_lds = self.features.has_lds_behind_pointers || !is_behind_pointer;
        match self.random.u32(..if may_use_lds { 6 } else { 4 }) {
            0 => {
                let then = self.statements(divergent, 1);
                let otherwise = self.statements(divergent, 1);
                format!("if (x >> {bit} & 1) {{ {then} }} else {{ {otherwise} }}")
            }
            1 => {
                let body = self.statements(divergent, 1);
                format!("for (u32 left = x >> {bit} & 3; left > 0; left >>= 1) {{ {body} }}")
            }
            2 | 3 => {
                let largest = if self.random.u32(..6) == 0 { 400 } else { 60 };
                let size = self.random.u32(3..largest);
                let body = self.statements(inner, 1);
                format!(
                    "{{ volatile u32 a[{size} + 1]; u32 at = x % {size}; a[at] = x; a[{size}] = ~x; \
                     {body} x += a[at] ^ a[{size}] >> 1; }}"
                )
            }
            _ => {
                let tile = self.tile(place);
                let body = self.statements(inner, 1);
                format!("{{ {tile} tile[LANE] = x; {body} x += tile[LANE]; }}")
            }
        }
    }

    /// Declares `tile`, which has an element of LDS for each lane.
    fn tile(&mut self, place: Place) -> String {
        match self.random.u32(..4) {
            0 => "volatile u32 *tile = common_tile();".to_owned(),
            1 if self.features.has_dynamic_lds
                && (place.is_in_kernel || self.features.has_dynamic_lds_in_callees) =>
            {
                "volatile u32 *tile = dynamic_tile;".to_owned()
            }
            _ => {
                let unused = self.random.u32(..100);
                format!("__shared__ u32 t[{unused} + LANES]; volatile u32 *tile = t + {unused};")
            }
        }
    }

    fn exchange(&mut self, place: Place) -> String {
        let tile = self.tile(place);
        let distance = self.random.u32(1..32);
        format!(
            "{{ {tile} tile[LANE] = x; barrier(); x += tile[(LANE + {distance}) % LANES]; barrier(); }}"
        )
    }

    fn pointer_use(&mut self) -> Option<String> {
        let first = self.random.choice(&self.pointees)?;
        let second = self.random.choice(&self.pointees)?;
        Some(match self.random.u32(..7) {
            0 | 1 => "x = table[x % 3](x);".to_owned(),
            2 => format!("saved[THREAD] = x & 8 ? {first} : {second};"),
            3 => "if (Function function = saved[THREAD]) x = function(x);".to_owned(),
            4 => format!("x += (saved[THREAD] == {first}) + 2 * (table[x % 3] == {second});"),
            _ => "{ Base b; Derived d; b.bias = d.bias = ~x; x = apply(x & 4 ? b : d, x); }"
                .to_owned(),
        })
    }
}
