"""numba's compiler, without the work that short numerical loops do not need.

By default each helper is optimized twice and turned into machine code, and then again in every
function that it is inlined into. Here that happens once, to the function that Python calls.
Everything overridden is a step left out, so a numba that renames one is only slower to compile.
"""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

# Passes for array expressions, closures and `with`, none of which a loop without allocation has.
_UNUSED_PASSES = {"nopython_rewrites", "inline_closure_likes", "with_lifting"}


class _OptimizedOnce(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        # A loop over `Lanes` is several registers wide already.
        tuning.loop_vectorization, tuning.loop_unrolling = True, False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _OnlyLinked(_OptimizedOnce):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class Pipeline(compiler.Compiler):
    def define_pipelines(self) -> Any:
        kind = _OnlyLinked if self.state.flags.no_compile else _OptimizedOnce
        self.state.library = kind(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        (manager,) = super().define_pipelines()
        manager.passes[:] = [p for p in manager.passes if p[0].name() not in _UNUSED_PASSES]
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Any) -> Any:
        # The compiler makes millions of objects, and each collection would walk all of them.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


def register_inlined(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Let compiled code call `function`. A constant argument does not compile it again."""

    @cache
    def lowered(arguments: tuple[Any, ...]) -> Any:
        flags = compiler.Flags()
        cpu_target.options.parse_as_flags(flags, options | {"nopython": True})
        flags.forceinline = flags.no_compile = flags.no_cpython_wrapper = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        return compiler.compile_extra(
            *contexts, function, arguments, None, flags, {}, None, Pipeline
        )

    class Template(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: Any, _: Any) -> Any:
            return lowered(tuple(map(types.unliteral, arguments))).signature

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = lowered(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, values)

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(call)
