//! Writes the source of a random program: its functions, its kernels and its host code.
//!
//! Each thread folds all that it does into one number, `x`. It writes only its own element of any
//! array, and reads that of another only between barriers, so the result has no races.

use fastrand::Rng;

use super::statements::Place;
use super::variables::Variable;

pub const OBJECTS: usize = 4;
const VARIABLES: usize = 5;
const KERNELS: usize = 4;

/// What a program may use.
#[derive(Clone)]
pub struct Features {
    /// The objects that it is spread over. There are at least two.
    pub objects: std::ops::Range<usize>,
    pub has_pointer_calls: bool,
    pub has_managed_variables: bool,
    pub has_aliases: bool,
    pub has_extern_constants: bool,
    pub has_dynamic_lds: bool,
    pub has_dynamic_lds_in_callees: bool,
    pub has_lds_behind_pointers: bool,
    pub has_weak_before_strong: bool,
}

/// Everything is defined before its users, so no call goes round in a circle.
pub struct Program {
    pub seed: u64,
    pub random: Rng,
    pub features: Features,
    /// The text that all of its objects start with.
    pub header: String,
    pub objects: [String; OBJECTS],
    pub variables: Vec<Variable>,
    /// Functions that any lane may call on its own.
    pub functions: Vec<String>,
    /// Functions with barriers, which all lanes must call together.
    pub collectives: Vec<String>,
    /// Functions whose addresses are taken. They make no indirect call themselves.
    pub pointees: Vec<String>,
}

impl Program {
    /// The program's host code is the function `pSEED::run(u32 *out)`.
    pub fn generate(seed: u64, features: Features) -> Self {
        let mut program = Self {
            seed,
            random: Rng::with_seed(seed),
            features,
            header: String::new(),
            objects: Default::default(),
            variables: Vec::new(),
            functions: Vec::new(),
            collectives: Vec::new(),
            pointees: Vec::new(),
        };
        for index in 0..VARIABLES {
            program.add_variable(&format!("v{index}"));
        }
        program.add_functions();
        for index in 0..KERNELS {
            program.add_kernel(&format!("k{index}"));
        }
        program.add_host_code();
        program
    }

    pub fn source(&self, object: usize) -> String {
        if !self.features.objects.contains(&object) {
            return String::new();
        }
        format!("namespace p{} {{\n{}{}}}\n", self.seed, self.header, self.objects[object])
    }

    pub fn any_object(&mut self) -> usize {
        self.random.usize(self.features.objects.clone())
    }

    fn another_object(&mut self, first: usize) -> usize {
        let others = Vec::from_iter(self.features.objects.clone().filter(|&other| other != first));
        self.random.choice(others).unwrap()
    }

    /// Declares a function everywhere, and defines it in `home`.
    pub fn define(&mut self, home: usize, head: &str, body: &str) {
        self.header += &format!("{head};\n");
        self.objects[home] += &format!("{head} {{ {body} }}\n");
    }

    fn add_functions(&mut self) {
        self.header +=
            "inline __device__ u32 *common_tile() { __shared__ u32 t[LANES]; return t; }\n";
        self.add_recursive_function();
        for name in ["leaf0", "leaf1", "leaf2"] {
            self.add_function(name, Place::FUNCTION);
            self.functions.push(name.to_owned());
        }
        if self.features.has_pointer_calls {
            self.add_pointers();
        }
        for name in ["inner0", "inner1"] {
            self.add_function(name, Place::FUNCTION);
            self.functions.push(name.to_owned());
        }
        self.add_function("collective", Place::COLLECTIVE);
        self.collectives.push("collective".to_owned());
    }

    fn add_function(&mut self, name: &str, place: Place) {
        let inlining = if self.random.u32(..4) == 0 { "" } else { "__noinline__" };
        let head = format!("__device__ {inlining} u32 {name}(u32 x)");
        let body = self.statements(place, 2) + "return x;";
        let home = self.any_object();
        let other = self.another_object(home);
        let weak = format!("__attribute__((weak)) {head}");
        let loser = format!("{weak} {{ return x + {}u; }}\n", self.random.u32(..));

        match self.random.u32(..7) {
            0 | 1 => self.header += &format!("inline {head} {{ {body} }}\n"),
            2 if self.features.has_aliases => {
                let target = format!("p{}_{name}_body", self.seed);
                self.header += &format!("{head};\n");
                self.objects[home] += &format!(
                    "extern \"C\" __device__ {inlining} u32 {target}(u32 x) {{ {body} }}\n\
                     {head} ALIAS_OF(\"{target}\");\n"
                );
            }
            3 if home < other || self.features.has_weak_before_strong => {
                self.define(home, &head, &body);
                self.objects[other] += &loser;
            }
            // Of two weak definitions, the one that is linked first counts.
            4 => {
                self.header += &format!("{head};\n");
                self.objects[home.min(other)] += &format!("{weak} {{ {body} }}\n");
                self.objects[home.max(other)] += &loser;
            }
            5 => self.define(home, &format!("__attribute__((used)) {head}"), &body),
            _ => self.define(home, &head, &body),
        }
    }

    fn add_recursive_function(&mut self) {
        let home = self.any_object();
        let body =
            "volatile u32 kept = x; return depth ? recurse(x * 5 + 1, depth - 1) * 3 ^ kept : x;";
        self.define(home, "__device__ __noinline__ u32 recurse(u32 x, u32 depth)", body);
    }

    /// Adds a table of function pointers, a pointer for each thread that one kernel leaves to the
    /// next, and two classes with a virtual function.
    fn add_pointers(&mut self) {
        self.pointees = self.functions.clone();
        let mut entries = self.pointees.clone();
        self.random.shuffle(&mut entries);
        let constness = if self.random.bool() { "const" } else { "" };
        let table = format!("__device__ {constness} Function table[3]");
        self.header += &format!("extern {table};\nextern __device__ Function saved[THREADS];\n");
        let home = self.any_object();
        self.objects[home] += &format!("{table} = {{ {} }};\n", entries.join(", "));
        let home = self.any_object();
        self.objects[home] += "__device__ Function saved[THREADS];\n";

        // One virtual function is inline, so each object has a copy of that class's table.
        self.header += &format!(
            "struct Base {{ u32 bias; virtual __device__ u32 apply(u32 x) const {{ return {}(x) + bias; }} }};\n\
             struct Derived : Base {{ __device__ u32 apply(u32 x) const override; }};\n",
            entries[0]
        );
        let home = self.any_object();
        self.objects[home] += &format!(
            "__device__ u32 Derived::apply(u32 x) const {{ return {}(x ^ bias); }}\n",
            entries[1]
        );
        let home = self.any_object();
        let head = "__device__ __noinline__ u32 apply(const Base &object, u32 x)";
        self.define(home, head, "return object.apply(x);");
    }

    fn add_kernel(&mut self, name: &str) {
        let home = self.any_object();
        let seed = self.seed;
        let statements = self.statements(Place::KERNEL, 4);
        self.objects[home] += &format!(
            "__global__ void {name}(u32 *out, unsigned char small, u64 salt) {{\n\
             u32 x = out[THREAD] + THREAD * small + u32(salt >> 20);\n{statements}out[THREAD] = x;\n}}\n"
        );
        let launch =
            format!("LAUNCH({name}, out, salt | 1, salt); show(\"p{seed}::{name}\", out);");
        self.define(home, &format!("void launch_{name}(u32 *out, u64 salt)"), &launch);
    }

    /// Every kernel runs twice, so that each sees what all others have written.
    fn add_host_code(&mut self) {
        let mut body = format!("fill(out, {});\n", self.seed);
        for _ in 0..2 {
            let mut steps = Vec::new();
            for index in 0..KERNELS {
                steps.push(format!("launch_k{index}(out, {}u);\n", self.random.u64(..)));
            }
            for variable in &self.variables {
                steps.extend(variable.host_write.clone());
            }
            self.random.shuffle(&mut steps);
            body += &steps.concat();
            body.extend(self.variables.iter().filter_map(|variable| variable.host_read.clone()));
        }
        let home = self.any_object();
        self.define(home, "void run(u32 *out)", &body);
    }
}
