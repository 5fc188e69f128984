"""Words that a manifest may not use as names."""

import keyword
import re

from wgpack._bundle.verify import NAME
from wgpack._spec.layout import CORE_TYPES


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


WGSL_RESERVED = _words("""
    alias break case const const_assert continue continuing default diagnostic discard
    else enable false fn for if let loop override requires return struct switch true
    var while NULL Self abstract active alignas alignof as asm asm_fragment async
    attribute auto await become cast catch class co_await co_return co_yield coherent
    column_major common compile compile_fragment concept const_cast consteval constexpr
    constinit crate debugger decltype delete demote demote_to_helper do dynamic_cast
    enum explicit export extends extern external fallthrough filter final finally friend
    from fxgroup get goto groupshared highp impl implements import inline instanceof
    interface layout lowp macro macro_rules match mediump meta mod module move mut
    mutable namespace new nil noexcept noinline nointerpolation non_coherent noncoherent
    noperspective null nullptr of operator package packoffset partition pass patch
    pixelfragment precise precision premerge priv protected pub public readonly ref
    regardless register reinterpret_cast require resource restrict self set shared
    sizeof smooth snorm static static_assert static_cast std subroutine super target
    template this thread_local throw trait try type typedef typeid typename typeof union
    unless unorm unsafe unsized use using varying virtual volatile wgsl where with
    writeonly yield
""")
SUBGROUP_CALLS = _words("""
    subgroupAdd subgroupAll subgroupAnd subgroupAny subgroupBallot subgroupBroadcast
    subgroupBroadcastFirst subgroupElect subgroupExclusiveAdd subgroupExclusiveMul
    subgroupInclusiveAdd subgroupInclusiveMul subgroupMax subgroupMin subgroupMul
    subgroupOr subgroupShuffle subgroupShuffleDown subgroupShuffleUp subgroupShuffleXor
    subgroupXor quadBroadcast quadSwapDiagonal quadSwapX quadSwapY
""")
BARRIERS = _words("storageBarrier workgroupBarrier workgroupUniformLoad")
_FUNCTIONS = _words("""
    abs acos acosh all any arrayLength asin asinh atan atan2 atanh atomicAdd atomicAnd
    atomicCompareExchangeWeak atomicExchange atomicLoad atomicMax atomicMin atomicOr
    atomicStore atomicSub atomicXor bitcast ceil clamp cos cosh countLeadingZeros
    countOneBits countTrailingZeros cross degrees determinant distance dot dot4I8Packed
    dot4U8Packed exp exp2 extractBits faceForward firstLeadingBit firstTrailingBit floor
    fma fract frexp insertBits inverseSqrt ldexp length log log2 max min mix modf
    normalize pow quantizeToF16 radians reflect refract reverseBits round saturate
    select sign sin sinh smoothstep sqrt step tan tanh transpose trunc
""")
# Types, address spaces and access modes: a variable of that name would hide them.
_PREDECLARED = re.compile(
    r"array|atomic|bool|ptr|f16|f32|i32|u32|vec[234][fhiu]?|mat[234]x[234][fh]?"
    r"|(un)?pack[24]x\w+|function|private|storage|uniform|workgroup|read|write"
    r"|read_write"
)
RAW_BUILTINS = _words("workgroup_id global_invocation_id num_workgroups")
_PRELUDE = RAW_BUILTINS | _words("""
    ceil_div global_idx limits local_idx main plan subgroup_lane subgroup_size uniforms
    vec workgroup_idx workgroup_size caller kwargs none varargs
""")


def python_objection(name: str) -> str | None:
    """Say why a word cannot name a kernel, or anything that expressions see."""
    if not NAME.fullmatch(name):
        return "must be ASCII letters, digits and underscores, starting with a letter"
    return "is a reserved word in Python" if keyword.iskeyword(name) else None


def prelude_objection(name: str) -> str | None:
    if name.startswith("wp_"):
        return "starts with wp_, which is kept for generated names"
    if name in CORE_TYPES:
        return "is a type"
    return "is a name that every template is given" if name in _PRELUDE else None


def wgsl_objection(name: str, *, builtins: bool) -> str | None:
    if name in WGSL_RESERVED:
        return "is a reserved word in WGSL"
    calls = (_FUNCTIONS, SUBGROUP_CALLS, BARRIERS)
    if builtins and (any(name in c for c in calls) or _PREDECLARED.fullmatch(name)):
        return "is built into WGSL"
    return None


def identifier(text: str, noun: str) -> str:
    """`noun` goes before a name that would not do alone, such as "0" or "class"."""
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
    if python_objection(name) or prelude_objection(name):
        return f"{noun}_{name}".removesuffix("_")
    return name
