"""Plan › Devices, which is also the buttons above the device table."""

from dataclasses import replace
from functools import partial, reduce

from studio.engine.edit import devices as edit
from studio.model.cluster import Device
from studio.model.errors import listing
from studio.model.project import Project
from studio.ui.commands.file import export_by_suffix
from studio.ui.core.document import Document
from studio.ui.dialogs.devices import AddDevicesDialog, LinksDialog, ReassignDialog, Support, SupportDialog
from studio.ui.shell.menus import Command, Entry
from studio.ui.shell.workbench import Workbench


def entries(window: Workbench) -> list[Entry]:
    return [
        Command("&Add Devices…", partial(_add, window), "Ctrl+Shift+A"),
        *for_chosen(window),
        None,
        Command("Nodes and Lin&ks…", partial(_links, window)),
        None,
        Command("&Load Devices…", partial(window.files.choose_and_open, "Load devices, in our format or Glow's")),
        Command("&Save Devices…", partial(export_by_suffix, window, ".devices.yaml")),
    ]


def for_chosen(window: Workbench, noun: str = "") -> list[Entry]:
    """`noun` is for a menu that also has commands about ops."""

    def any_chosen(document: Document) -> bool:
        return bool(_chosen(window))

    return [
        Command(f"Dupli&cate{noun}", partial(_duplicate, window), "Ctrl+D", any_chosen),
        Command(f"&Remove{noun}", partial(_remove, window), "Ctrl+Del", any_chosen),
        Command(f"Move{noun} &Up", partial(_reorder, window, -1), "Ctrl+Shift+Up", any_chosen),
        Command(f"Move{noun} Dow&n", partial(_reorder, window, 1), "Ctrl+Shift+Down", any_chosen),
        Command("Supported &Ops…", partial(_support, window), enabled=any_chosen),
    ]


def _chosen(window: Workbench) -> list[Device]:
    """The table's selected rows, which follow a device that is selected elsewhere. Out of sight, they do not count."""
    table, device = window.devices.table, window.document.selection.device
    rows = table.selected_rows() if table.isVisible() else [device] if device >= 0 else []
    return [table.devices.devices[row] for row in rows if row < len(table.devices.devices)]


def _names(devices: list[Device]) -> str:
    return listing((device.name for device in devices), most=3)


def _add(window: Workbench) -> None:
    def add(answer: tuple[Device, int]) -> None:
        window.document.edit("Add devices", lambda project: edit.add_devices(project, *answer))
        window.show_panel(window.devices)

    AddDevicesDialog(window).ask(add)


def _duplicate(window: Workbench) -> None:
    def duplicate(project: Project, device: Device) -> Project:
        return edit.add_devices(project, device, after=project.cluster.position[device.id])

    chosen = _chosen(window)
    window.document.edit_as_shown(f"Duplicate {_names(chosen)}", lambda project: reduce(duplicate, chosen, project))


def _reorder(window: Workbench, by: int) -> None:
    ids = [device.id for device in _chosen(window)][::-by]

    def change(project: Project) -> Project:
        left = [each for each in ids if each in project.cluster.position]  # A removal may have been waiting.
        if not (left and 0 <= project.cluster.position[left[0]] + by < len(project.cluster.devices)):
            return project
        return reduce(lambda each, device: edit.reorder_device(each, device, by), left, project)

    window.document.edit("Reorder devices", change)


def _remove(window: Workbench) -> None:
    result, chosen = window.document.result, _chosen(window)
    if result is None:
        return
    ids, devices = {device.id for device in chosen}, result.project.cluster.devices

    def remove(successor: int | None = None) -> None:
        window.document.edit(f"Remove {_names(chosen)}", lambda project: edit.remove_devices(project, ids, successor))

    held = zip(result.project.plan.partitions, result.placement.partitions, strict=True)
    stranded = [part.name for part, figures in held if all(devices[device].id in ids for device in figures.devices)]
    loads = {device.id: figures.load_us for device, figures in zip(devices, result.devices, strict=True)}
    staying = [device for device in devices if device.id not in ids]
    staying.sort(key=lambda device: (device.backend != chosen[0].backend, loads[device.id]))
    ReassignDialog(window, chosen, stranded, staying).ask(remove) if stranded and staying else remove()


def _support(window: Workbench) -> None:
    result, chosen = window.document.result, _chosen(window)
    if not (result and chosen):
        return

    def apply(support: Support) -> None:
        changed = [replace(device, supported=support[0], unsupported=support[1]) for device in chosen]
        window.document.edit_as_shown(
            f"Change the ops of {_names(chosen)}",
            lambda project: reduce(edit.change_device, changed, project),
            result.project,
        )

    SupportDialog(window, result.project.graph, chosen).ask(apply)


def _links(window: Workbench) -> None:
    if result := window.document.result:
        LinksDialog(window, result.project.cluster).ask(
            lambda cluster: window.document.edit_as_shown(
                "Change nodes and links",
                lambda project: project if cluster == project.cluster else replace(project, cluster=cluster),
                result.project,
            )
        )
