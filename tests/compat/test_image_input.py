"""ImageInput. Caffe2's wheels lack it, so the resized pixels here come from OpenCV itself."""

import io

import numpy as np
import pytest
from PIL import Image

from c2conv.compat.python import brew, model_helper, workspace
from c2conv.errors import ModelWarning
from c2conv.netdef.schema import CaffeDatum
from tests.support.databases import open_database, run, tensors, write_examples

BGR = np.random.default_rng(0).integers(0, 256, (4, 7, 3), np.uint8)
GREY = (np.arange(35).reshape(5, 7) ** 2 * 7 % 256).astype(np.uint8)
LABEL = np.int32([3])


def png(bgr):
    file = io.BytesIO()
    Image.fromarray(bgr[..., ::-1]).save(file, "PNG")
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(records, outputs=("data", "label"), **arguments):
        open_database({"db": str(tmp_path / "db"), "db_type": "minidb"}, records)
        arguments = {"batch_size": len(records), "is_test": 1, "random_seed": 1} | arguments
        return run("ImageInput", ["reader"], list(outputs), **arguments)

    return read


PLANES = BGR.transpose(2, 0, 1).tobytes()
FORMS = {
    "raw": tensors(BGR, LABEL),
    "encoded": tensors(png(BGR), LABEL),
    "raw datum": CaffeDatum(channels=3, height=4, width=7, data=PLANES, label=3),
    "encoded datum": CaffeDatum(data=png(BGR), encoded=True, label=3),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_centre_is_cropped_and_normalized(read, form):
    is_datum = "datum" in form
    record = FORMS[form].SerializeToString() if is_datum else FORMS[form]
    normal = {"mean_per_channel": [1.0, 2.0, 3.0], "std_per_channel": [2.0, 4.0, 8.0]}
    data, label = read([record], minsize=3, crop=2, mirror=1, use_caffe_datum=is_datum, **normal)
    assert (data.dtype, label.dtype, label.tolist()) == (np.float32, np.int32, [3])
    assert data[0].tolist() == ((BGR[1:3, 2:4] - [1.0, 2, 3]) / [2, 4, 8]).tolist()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [  # parts of cv2.resize(GREY, size, interpolation=cv2.INTER_AREA), from OpenCV 5
        ({"scale": 3}, [[55, 66, 117], [75, 92, 178], [118, 140, 64]]),
        ({"minsize": 7}, [[66, 196, 120], [33, 231, 222], [110, 200, 82]]),
        ({"scale": 6, "warp": 1}, [[125, 98, 119], [78, 104, 185], [47, 119, 173]]),
    ],
)
def test_pictures_are_resized_as_by_opencv(read, arguments, expected):
    data, _ = read([tensors(GREY, LABEL)], crop=3, color=0, **arguments)
    np.testing.assert_allclose(data[0, ..., 0], expected, atol=1)


def test_an_old_net_names_its_database_in_the_operator(tmp_path):
    write_examples(db := {"db": str(tmp_path / "db"), "db_type": "minidb"}, [FORMS["raw"]])
    _, label = run("ImageInput", [], ["data", "label"], batch_size=2, scale=2, crop=2, **db)
    assert label.tolist() == [3, 3]


def test_colour_and_grey_are_converted(read):
    data, _ = read([tensors(GREY, LABEL)], scale=5, crop=5)
    assert data[0].tolist() == np.dstack([GREY[:, 1:6]] * 3).tolist()
    data, _ = read([tensors(np.uint8([[[100, 0, 200]]]), LABEL)], scale=1, crop=1, color=0)
    assert data.tolist() == [[[[71]]]]


def test_training_takes_every_crop_and_its_mirror_image_and_follows_the_seed(read):
    arguments = {"minsize": 4, "crop": 4, "mirror": 1, "is_test": 0, "batch_size": 80}
    data, _ = read([FORMS["raw"]], **arguments)
    crops = [BGR[:, left : left + 4][:, ::way] for left in range(4) for way in (1, -1)]
    assert {row.tobytes() for row in data.astype(np.uint8)} == {crop.tobytes() for crop in crops}
    assert (read([FORMS["raw"]], decode_threads=1, **arguments)[0] == data).all()


@pytest.mark.parametrize("kind", ["saturation", "brightness", "contrast"])
def test_colour_jitter_scales_the_distance_from_a_grey(read, kind):
    strengths = {f"img_{name}": 0.0 for name in ("saturation", "brightness", "contrast")}
    square, arguments = BGR[:, :4], {"scale": 4, "crop": 4, "is_test": 0, "batch_size": 60}
    strengths[f"img_{kind}"] = 0.5
    data, _ = read([tensors(square, LABEL)], color_jitter=1, **arguments, **strengths)
    grey = square @ [[0.114], [0.587], [0.299]]
    centre = {"saturation": grey, "brightness": 0.0, "contrast": grey.mean()}[kind]
    factors = ((data - centre) / (square - centre + 1e-9))[:, abs(square - centre) > 5]
    assert np.ptp(factors, axis=1).max() < 1e-3
    assert 0.5 <= factors.min() < 0.6 < 1.4 < factors.max() <= 1.5


def test_lighting_shifts_all_pixels_along_imagenets_main_colour(read):
    black = tensors(np.zeros((2, 2, 3), np.uint8), LABEL)
    data, _ = read([black], scale=2, crop=2, is_test=0, color_lighting=1, batch_size=300)
    assert np.ptp(data, axis=(1, 2)).max() == 0
    np.testing.assert_allclose(data[:, 0, 0].std(0), 0.1 * 0.2175 * 255 * 0.58, rtol=0.15)


def test_random_scales_stay_in_their_ranges(read):
    ramp = tensors(np.tile(np.arange(100, dtype=np.uint8), (100, 1)), LABEL)
    arguments = {"crop": 50, "color": 0, "is_test": 0, "batch_size": 60}
    widths = np.ptp(read([ramp], random_scale=[100, 200], **arguments)[0], axis=(1, 2, 3))
    assert 23 <= widths.min() < 28 < 44 < widths.max() <= 49
    widths = np.ptp(read([ramp], scale=50, scale_jitter_type=1, **arguments)[0], axis=(1, 2, 3))
    assert 22 <= widths.min() < 40 < 85 < widths.max() <= 99


@pytest.mark.parametrize(
    ("label_type", "stored", "expected"),
    [
        (0, [np.float32([2.5])], 2.5),
        (1, [np.int32([0, 2])], [1, 0, 1]),
        (2, [np.int32([7, 8, 9])], [7, 8, 9]),
        (3, [np.int32([2, 1]), np.float32([0.5, 4])], [0, 4, 0.5]),
        (4, [np.int32([2]), np.float32([0.5])], 2),
        (5, [np.float32([0.5, 1, 2])], [0.5, 1, 2]),
    ],
)
def test_labels_additional_outputs_and_boxes(read, label_type, stored, expected):
    records = [
        tensors(BGR, *stored, np.int64([5, 6]), *box) for box in ([], [np.int32([0, 5, 2, 2])])
    ]
    box = {"bounding_ymin": 2, "bounding_xmin": 0, "bounding_height": 2, "bounding_width": 2}
    labels = {"label_type": label_type, "num_labels": 3, "output_sizes": [2]}
    data, label, more = read(records, ["data", "label", "more"], scale=2, crop=2, **labels, **box)
    assert (label.tolist(), more.tolist()) == ([expected] * 2, [[5, 6]] * 2)
    assert data.tolist() == [BGR[2:, :2].tolist(), BGR[:2, 5:].tolist()]


def test_a_damaged_picture_is_named(read):
    records = [FORMS["encoded"], tensors(b"no picture", LABEL)]
    with pytest.warns(ModelWarning, match="0001"):
        assert not read(records, scale=2, crop=2)[0][1].any()
    with pytest.raises(RuntimeError, match=r"0001.*max_decode_error_ratio"):
        read(records, scale=2, crop=2, max_decode_error_ratio=0.25)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"crop": 2}, "exactly one of"),
        ({"scale": 2, "crop": 3}, "cannot crop 3"),
        ({"scale": 2, "crop": 2, "use_caffe_datum": 1}, "not a Caffe datum"),
        ({"scale": 2, "crop": 2, "label_type": 1, "num_labels": 3}, "'0000'.*label"),
    ],
)
def test_bad_arguments_are_refused(read, arguments, message):
    with pytest.raises(RuntimeError, match=message):
        read([FORMS["raw"]], **arguments)


@pytest.mark.parametrize(("on_gpu", "dtype"), [(False, np.float32), (True, np.float16)])
def test_brew_gives_channels_first(tmp_path, on_gpu, dtype):
    open_database({"db": str(tmp_path / "db"), "db_type": "minidb"}, [FORMS["encoded"]])
    model = model_helper.ModelHelper("images")
    arguments = {"batch_size": 1, "scale": 4, "crop": 4, "is_test": 1, "output_type": "float16"}
    brew.image_input(model, "reader", ["data", "label"], use_gpu_transform=on_gpu, **arguments)
    workspace.RunNetOnce(model.net)
    data = workspace.FetchBlob("data")
    assert (data.dtype, data[0].tolist()) == (dtype, BGR[:, 1:5].transpose(2, 0, 1).tolist())
