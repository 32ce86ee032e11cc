//! The variables of a random program. Each is an array with an element for each thread.

use super::program::Program;

/// The statements that use a variable, for those uses that its kind allows.
#[derive(Clone, Default)]
pub struct Variable {
    pub device_read: Option<String>,
    pub device_write: Option<String>,
    pub host_read: Option<String>,
    pub host_write: Option<String>,
}

impl Variable {
    fn read_only(array: &str) -> Self {
        Self { device_read: Some(format!("x += {array}[THREAD];")), ..Self::default() }
    }

    fn writable(array: &str) -> Self {
        let write = format!("{array}[THREAD] = {array}[THREAD] * 3 + x;");
        Self { device_write: Some(write), ..Self::read_only(array) }
    }
}

impl Program {
    pub fn add_variable(&mut self, name: &str) {
        let home = self.any_object();
        let values = format!("= {{ {}u, {}u }}", self.random.u32(..), self.random.u32(..));
        let array = format!("u32 {name}[THREADS]");

        let variable = match self.random.u32(..14) {
            0 | 1 => {
                self.header += &format!("ONE_COPY __device__ {array} {values};\n");
                Variable::writable(name)
            }
            2 => {
                self.header += &format!("template <int> __device__ {array} {values};\n");
                Variable::writable(&format!("{name}<1>"))
            }
            3 => {
                self.header += &format!(
                    "ONE_COPY __device__ u32 *{name}() {{ static {array}; return {name}; }}\n"
                );
                Variable::writable(&format!("{name}()"))
            }
            4 | 5 => self.static_variable(home, name, &values),
            6 => {
                self.objects[home] += &format!("static __device__ u32 {name}_data[THREADS + 1];\n");
                self.declare(
                    home,
                    &format!("__device__ u32 *{name}"),
                    &format!("= {name}_data + 1"),
                );
                Variable::writable(name)
            }
            7 if self.features.has_extern_constants => {
                self.declare(home, &format!("__device__ const {array}"), &values);
                Variable::read_only(name)
            }
            8 => {
                self.declare(home, &format!("__constant__ {array}"), &values);
                self.with_host_access(home, name, name, "_symbol", Variable::read_only(name))
            }
            // Threads share these elements, so only the host may read them.
            9 => {
                self.declare(home, &format!("__device__ {array}"), "");
                let add = format!("__atomic_fetch_add(&{name}[x % 4], x, __ATOMIC_RELAXED);");
                let counters = Variable { device_write: Some(add), ..Variable::default() };
                self.with_host_access(home, name, name, "_symbol", counters)
            }
            10 if self.features.has_managed_variables => {
                self.declare(home, &format!("__managed__ {array}"), &values);
                self.with_host_access(home, name, name, "", Variable::writable(name))
            }
            11 | 12 => self.unsized_array(home, name, &values),
            _ => {
                self.declare(home, &format!("__device__ {array}"), &values);
                self.with_host_access(home, name, name, "_symbol", Variable::writable(name))
            }
        };
        self.variables.push(variable);
    }

    /// Readers copy the whole array, as Kokkos copies a functor out of its constant buffer. The
    /// optimiser drops that copy only if it knows the size, which the declaration lacks.
    fn unsized_array(&mut self, home: usize, name: &str, values: &str) -> Variable {
        self.header += &format!("extern __constant__ u32 {name}[];\n");
        self.objects[home] += &format!("__constant__ u32 {name}[THREADS] {values};\n");
        let read =
            format!("{{ const Row copy = *(const Row *){name}; x += copy.values[THREAD]; }}");
        let variable = Variable { device_read: Some(read), ..Variable::default() };
        self.with_host_access(home, name, name, "_symbol", variable)
    }

    /// Declares a variable everywhere, and defines it in `home`.
    fn declare(&mut self, home: usize, declaration: &str, initializer: &str) {
        self.header += &format!("extern {declaration};\n");
        self.objects[home] += &format!("{declaration} {initializer};\n");
    }

    /// Other objects reach it through functions. The statics of different objects share names.
    fn static_variable(&mut self, home: usize, name: &str, values: &str) -> Variable {
        let local = format!("local{}", self.objects[home].matches("static __device__").count());
        self.objects[home] += &format!("static __device__ u32 {local}[THREADS] {values};\n");
        let get = format!("return {local}[THREAD];");
        let put = format!("{local}[THREAD] = x;");
        self.define(home, &format!("__device__ u32 get_{name}()"), &get);
        self.define(home, &format!("__device__ void put_{name}(u32 x)"), &put);
        let variable = Variable {
            device_read: Some(format!("x += get_{name}();")),
            device_write: Some(format!("put_{name}(x);")),
            ..Variable::default()
        };

        // Clang exports a static that the host uses, and so both kinds are needed.
        if self.random.bool() {
            self.with_host_access(home, name, &local, "_symbol", variable)
        } else {
            variable
        }
    }

    /// `suffix` picks the helpers of `common.h`: those for symbols, or those for plain memory.
    fn with_host_access(
        &mut self,
        home: usize,
        name: &str,
        array: &str,
        suffix: &str,
        variable: Variable,
    ) -> Variable {
        let show = format!("show{suffix}(\"p{}::{name}\", {array});", self.seed);
        self.define(home, &format!("void show_{name}()"), &show);
        let fill = format!("fill{suffix}({array}, *out);");
        self.define(home, &format!("void fill_{name}(u32 *out)"), &fill);

        let is_filled = variable.device_write.is_none() || self.random.bool();
        let host_write = if is_filled { Some(format!("fill_{name}(out);\n")) } else { None };
        Variable { host_read: Some(format!("show_{name}();\n")), host_write, ..variable }
    }
}
