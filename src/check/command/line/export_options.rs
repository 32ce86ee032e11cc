//! The options that decide which of a link's symbols another file can preempt.

#[derive(Default)]
pub(in crate::check) struct ExportOptions {
    /// The linker, and not the loader, resolves the output's references to its own functions.
    pub binds_own_functions: bool,
    pub binds_own_variables: bool,
    /// An option whose value fatsaw does not read decides which symbols are exported.
    pub has_export_list: bool,
}

impl ExportOptions {
    /// Records the option `name`, which is given with one dash and without its value.
    pub(super) fn note(&mut self, name: &[u8]) {
        match name {
            b"-Bsymbolic" | b"-Bsymbolic-functions" | b"-Bno-symbolic" => {
                self.binds_own_functions = name != b"-Bno-symbolic";
                self.binds_own_variables = name == b"-Bsymbolic";
            }
            b"-version-script" | b"-dynamic-list" | b"-exclude-libs" => self.has_export_list = true,
            _ => {}
        }
    }
}
