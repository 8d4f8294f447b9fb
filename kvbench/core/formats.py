"""The cache formats: each one's code, and the rule that scales values into its range. Loads without torch."""

from typing import NamedTuple

GROUP = 16  # values that share a scale, under the rule `group`


class Scheme(NamedTuple):
    code: str
    rule: str  # static, affine, absmax, minmax or group
    dtype: str
    per_byte: int = 1

    @property
    def stored(self) -> tuple[str, ...]:
        """Which parameters are kept with each row."""
        return {"absmax": ("scale",), "group": ("scale",), "minmax": ("scale", "zero")}.get(self.rule, ())

    @property
    def unit(self) -> int:
        """A row's length must be a multiple of this."""
        return GROUP if self.rule == "group" else self.per_byte

    def row_bytes(self, length: int) -> int:
        """A row's codes, and what is stored with them: a byte for each group's scale, or else fp32."""
        return length // self.per_byte + (length // GROUP if self.rule == "group" else 4 * len(self.stored))


SCHEMES = {
    "int8": Scheme("int8", "static", "int8"),
    "fp8_e4m3": Scheme("e4m3", "static", "fp8_e4m3"),
    "fp8_e5m2": Scheme("e5m2", "static", "fp8_e5m2"),
    "fp8_e4m3fnuz": Scheme("e4m3fnuz", "static", "fp8_e4m3fnuz"),
    "uint8_affine": Scheme("uint8", "affine", "uint8"),
    "int8_token": Scheme("int8", "absmax", "int8"),
    "fp8_token": Scheme("e4m3", "absmax", "fp8_e4m3"),
    "uint8_token": Scheme("uint8", "minmax", "uint8"),
    "int4_token": Scheme("uint4", "minmax", "uint8", 2),
    "nvfp4": Scheme("e2m1", "group", "uint8", 2),
}
