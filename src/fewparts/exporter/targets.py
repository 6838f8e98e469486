"""The platforms that a model can be exported for."""

from dataclasses import dataclass
from pathlib import Path

FILES_DIRECTORY = Path(__file__).with_name("files")


@dataclass(frozen=True, kw_only=True)
class Variant:
    """One compilation of the model's code. A library chooses among its variants at run time.

    Attributes:
        symbol: The name by which `runtime.c` refers to this variant.
        instruction_set: The name of one of `kernels.instruction_sets.INSTRUCTION_SETS`.
        cpu: LLVM's name of the oldest supported processor.
        features: Further LLVM features, separated by commas.
    """

    symbol: str
    instruction_set: str
    cpu: str
    features: str = ""


@dataclass(frozen=True, kw_only=True)
class Target:
    """A platform.

    Attributes:
        triple: LLVM's target triple.
        variants: The variants that its library contains.
        file_names: The files in `FILES_DIRECTORY` that an export includes.
        readme_name: The file in `FILES_DIRECTORY` that becomes the export's `README.md`.
    """

    triple: str
    variants: tuple[Variant, ...]
    file_names: tuple[str, ...] = ("fewparts.h", "example.c", "Makefile", "fewparts_model.py")
    readme_name: str = "native.md"

    @property
    def architecture(self) -> str:
        """The first component of the triple, such as `aarch64`."""
        return self.triple.partition("-")[0]

    @property
    def is_wasm(self) -> bool:
        """Whether this is WebAssembly."""
        return self.architecture == "wasm32"


TARGETS = {
    "x86-64": Target(
        triple="x86_64-unknown-linux-gnu",
        variants=(
            Variant(
                symbol="vnni",
                instruction_set="AVX-512 VNNI",
                cpu="x86-64-v4",
                features="+avx512vnni,-prefer-256-bit",
            ),
            Variant(symbol="avx2", instruction_set="AVX2", cpu="x86-64-v3"),
            Variant(symbol="sse4", instruction_set="portable", cpu="x86-64-v2"),
        ),
    ),
    "arm64": Target(
        triple="aarch64-unknown-linux-gnu",
        variants=(
            Variant(
                symbol="dotprod",
                instruction_set="ARM dot product",
                cpu="generic",
                features="+neon,+dotprod",
            ),
            Variant(symbol="neon", instruction_set="NEON", cpu="generic", features="+neon"),
        ),
    ),
    "wasm": Target(
        triple="wasm32-unknown-unknown",
        variants=(
            Variant(symbol="simd", instruction_set="wasm SIMD", cpu="generic", features="+simd128"),
        ),
        file_names=("fewparts.mjs", "example.mjs", "page.mjs", "image_checks.mjs", "index.html"),
        readme_name="web.md",
    ),
}
