//! The reasons why a link cannot use a definition, with a message and advice for each reason.

/// The kinds of near miss, with the most telling first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Miss {
    SameMember,
    Copy,
    SeveralDefinitions,
    OtherTarget,
    OtherDriver,
    NotTaken,
    NotSeen,
    HiddenReference,
    InLibrary,
    Usable,
    Mangling,
    WithoutRdc,
    Sealed,
    Hidden,
    LocalStub,
    Local,
    CompilationId,
    Signature,
    HostOnly,
    DeviceOnly,
    PerhapsSealed,
}

const LINK_TOGETHER: &str = "Device code cannot call into a finished image. Give the library's rdc \
     objects to the same device link as their callers, or move the function into a header. If it \
     was compiled without -fgpu-rdc or nvcc's -rdc=true, add that flag.";

impl Miss {
    /// Returns the kind's name in JSON.
    pub fn name(self) -> &'static str {
        self.texts().0
    }

    /// Returns the template of the message, with the placeholders FILES, SYMBOL, MANGLED (the
    /// mangled name) and TARGETS.
    pub fn sentence(self) -> &'static str {
        self.texts().1
    }

    pub fn advice(self) -> &'static str {
        self.texts().2
    }

    #[rustfmt::skip]
    fn texts(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::SameMember => ("same-member", "The link takes it twice from FILES",
                "Name that file once. Put archives that need each other between -Wl,--start-group and -Wl,--end-group."),
            Self::Copy => ("copy", "It is in FILES, which are copies of one object",
                "Put that object into one library only."),
            Self::SeveralDefinitions => ("several-definitions", "It is defined in FILES",
                "Remove all definitions but one, or make them inline or static. A header must only declare it, also for a compiler that sees no device code."),
            Self::OtherTarget => ("other-target", "It is defined in FILES, but only for TARGETS",
                "Compile that file with the target ids of the link, and the same xnack and sramecc settings."),
            Self::OtherDriver => ("other-driver", "It is defined in FILES, but for another driver's or language's device link",
                "Compile all device code with one compiler, and all of it with --offload-new-driver or none."),
            Self::NotTaken => ("not-taken", "It is defined in FILES, which the link does not take",
                "Put the archive after the files that need it, since GNU ld and gold do not go back."),
            Self::NotSeen => ("not-taken", "It is defined in FILES, which the device link does not see",
                "Give the file's path to the compiler, without -l, -Wl or -Xlinker."),
            Self::HiddenReference => ("hidden", "The definition in FILES cannot serve, since the symbol is hidden on one side of a shared library",
                "Declare it with default visibility in all sources. For kernels, nvcc 13 needs --device-entity-has-hidden-visibility=false."),
            Self::InLibrary => ("usable", "It is defined in FILES, but the link did not use that definition",
                "Put the library after the files that need it, since --as-needed drops it otherwise. If it is there already, check that the link had this release of the library."),
            Self::Mangling => ("mangling", "FILES has it under another mangled name, MANGLED",
                "Compile both with one compiler. Clang 18 and later mangle some templates unlike GCC, unless they get -fclang-abi-compat=17."),
            Self::Usable => ("usable", "It is defined in FILES, in a form that the link should be able to use",
                "Check that the failed link had this very file, and that its compiler can read the file's code. Objects from -flto need a link with -flto."),
            Self::WithoutRdc => ("without-rdc", "It is in FILES, which was compiled without relocatable device code",
                "Compile that file with -fgpu-rdc, or nvcc's -rdc=true. The definition must be __device__."),
            Self::Sealed => ("sealed", "It is in FILES, whose device code is linked, and so sealed", LINK_TOGETHER),
            Self::Hidden => ("hidden", "It is in FILES, but not exported",
                "Give it default visibility, and keep it global in the library's version script."),
            Self::LocalStub => ("local", "The kernel is in FILES, but its host stub is local",
                "Launch a template kernel in the source that instantiates it, or compile with nvcc's -static-global-template-stub=false. The default is true from CUDA 13 on."),
            Self::Local => ("local", "It is defined in FILES, but as a local symbol",
                "Do not make it static, put it into an anonymous namespace, or localise it."),
            Self::CompilationId => ("compilation-id", "FILES has SYMBOL, with another compilation id",
                "Compile the host and the device code of a source with the same -cuid, and rebuild stale objects."),
            Self::Signature => ("signature", "FILES has SYMBOL, which differs in its signature or linkage",
                "Compile both from one declaration, with the same macros, such as _GLIBCXX_USE_CXX11_ABI or the list of GPUs in the namespace of Thrust. C and Fortran need extern \"C\", a kernel __global__, and a template an instance for these arguments."),
            Self::HostOnly => ("host-only", "It is defined in FILES, but only for the host",
                "Mark the definition __device__ or `declare target`, and compile its file as relocatable device code. If device code does not really use the symbol, -O1 removes the reference."),
            Self::DeviceOnly => ("device-only", "It is defined in FILES, but only for the device",
                "Mark the definition __host__ too, and do not guard it with __CUDA_ARCH__ or __HIP_DEVICE_COMPILE__."),
            Self::PerhapsSealed => ("perhaps-sealed", "No rdc object defines it. It may come from FILES, whose device code is linked, and so sealed: a device link inlines or drops a function, and leaves no name behind", LINK_TOGETHER),
        }
    }
}
