import cv2
import numpy as np
import pytest

from towerpack.utils.palette import PALETTE_RGB
from towerpack.utils.viz import draw_boxes, intensity_to_rgb, interactive_imshow, stack_patches

RED = [0, 0, 255]


def test_palette_has_distinct_colours():
    assert np.unique(PALETTE_RGB, axis=0).shape == (256, 3) and 0 <= PALETTE_RGB.min() < PALETTE_RGB.max() == 255


def test_boxes_are_outlined_on_a_copy():
    grey = np.zeros((20, 30), np.float32)
    out = draw_boxes(grey, [[2, 3, 10, 8], [25, 15, 1e12, 99]], color=RED)
    assert (out.shape, out.dtype, grey.any()) == ((20, 30, 3), np.uint8, False)
    assert out[3, 2].tolist() == out[8, 10].tolist() == out[19, 29].tolist() == RED and not out[4:8, 3:10].any()
    assert not draw_boxes(grey, [], []).any()


def test_a_label_stays_inside_the_image():
    img = np.zeros((60, 90, 3), np.uint8)
    assert draw_boxes(img, [[80, 0, 89, 50]], ["person"])[:10, :80].any()
    assert draw_boxes(img, [[5, 30, 60, 50]], [0.5])[:30].any()


def test_patches_fill_a_grid_row_by_row():
    patches = [np.full((1, 2), value) for value in (1, 2, 300)]
    expected = [[1, 1, 9, 2, 2], [9] * 5, [255, 255, 9, 9, 9]]
    assert stack_patches(patches, 2, 2, border=1, bgcolor=9)[..., 0].tolist() == expected
    padded = stack_patches([np.ones((3, 3, 3)), np.ones((1, 1))], 1, 2, pad=True, bgcolor=RED)
    assert (padded.shape, padded[1, 4].tolist(), padded[0, 4].tolist()) == ((3, 6, 3), [1, 1, 1], RED)


def test_intensity_to_rgb():
    values = np.array([[2, 4, np.nan]])
    assert intensity_to_rgb(values, "gray", normalize=True).tolist() == [[[0] * 3, [255] * 3, [0] * 3]]
    assert intensity_to_rgb(np.ones((1, 1), int)).tolist() == [[[255] * 3]] and values[0, 0] == 2
    assert not intensity_to_rgb(np.ones((1, 1)), normalize=True).any()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: draw_boxes(np.zeros((9, 9)), [[5, 5, 2, 8]]), "box 0"),
        (lambda: draw_boxes(np.zeros((9, 9)), [[1, 1, 2, 2]], ["a", "b"]), "2 labels"),
        (lambda: stack_patches(np.zeros((5, 2, 2)), 2, 2), "but got 5"),
        (lambda: stack_patches([np.zeros((2, 2)), np.zeros((3, 3))], 2, 2), "pad=True"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.fixture
def window(monkeypatch):
    """Stands in for OpenCV's window. It plays the keys and clicks in `events`, and is then closed."""
    state = {"events": [], "shown": []}

    def wait(_):
        event = state["events"].pop(0) if state["events"] else None
        if isinstance(event, tuple):
            state["on_mouse"](*event, 0, None)
        return ord(event) if isinstance(event, str) else -1

    monkeypatch.setenv("DISPLAY", "fake")
    monkeypatch.setattr(cv2, "imshow", lambda _, img: state["shown"].append(img.shape))
    monkeypatch.setattr(cv2, "setMouseCallback", lambda _, callback: state.update(on_mouse=callback))
    monkeypatch.setattr(cv2, "getWindowProperty", lambda *_: len(state["events"]))
    monkeypatch.setattr(cv2, "waitKey", wait)
    return state


def test_zoom_clicks_and_keys(window, tmp_path, monkeypatch):
    heard, img = [], np.zeros((10, 20), np.uint8)
    window["events"] = ["+", (cv2.EVENT_RBUTTONUP, 14, 7), "a", "s"]
    interactive_imshow(img, rclick_cb=lambda _, *xy: heard.append(xy), key_cb_a=lambda _: heard.append("a"))
    assert (heard, window["shown"]) == ([(10, 5), "a"], [(10, 20), (13, 26)])
    monkeypatch.chdir(tmp_path)
    interactive_imshow(img)
    assert (tmp_path / "out.png").is_file()


def test_a_click_finds_its_patch(window):
    heard = []
    window["events"] = [(cv2.EVENT_LBUTTONUP, 1, 5), (cv2.EVENT_LBUTTONUP, 5, 5)]
    stack_patches(np.zeros((3, 4, 4)), 2, 2, lclick_cb=lambda _, index: heard.append(index))
    assert heard == [2]


def test_without_a_display_it_raises(window, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.delenv("DISPLAY")
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    with pytest.raises(RuntimeError, match="no display"):
        interactive_imshow(np.zeros((2, 2)))
