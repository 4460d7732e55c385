"""Running `finetune` or `unlearn`. The modules that need torch are imported only once the inputs have been checked."""

from remnant.guards.methods import GuardMethod
from remnant.runs.run import Run
from remnant.steps.training.inputs import Arguments, encoder_of, finetune_inputs, method_inputs, route_inputs
from remnant.train.method import Method, WeightEdit
from remnant.train.methods.removal import Auto, Route


def run_finetune(arguments: Arguments, splits: list[str]) -> Run:
    inputs = finetune_inputs(arguments, splits)
    with inputs.destination.working():
        from remnant.steps.training import teaching

        return teaching.finetune(inputs)


def run_method(arguments: Arguments, method: Method | WeightEdit | GuardMethod) -> Run:
    inputs = method_inputs(arguments, method)
    encoder = encoder_of(method)
    with inputs.destination.working():
        from remnant.steps.training import unlearning

        if isinstance(method, GuardMethod):
            return unlearning.make_guard(inputs, method, encoder)
        if isinstance(method, Method):
            return unlearning.train_on_loss(inputs, method)
        return unlearning.edit_weights(inputs, method)


def run_route(arguments: Arguments, route: Route) -> Run:
    inputs = route_inputs(arguments, route)
    with inputs.destination.working():
        if isinstance(route, Auto):
            from remnant.steps.training.auto import Search

            return Search(arguments, inputs, run_route).run(route)

        from remnant.steps.training.removal import remove

        return remove(inputs, route)
