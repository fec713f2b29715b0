"""Class folders of sounds and of clips."""

from ..image_folder import ImageFolder


class AudioFolder(ImageFolder):
    """The sounds in a folder, as `image_folder` reads images. Yields `audio`, the file's bytes, `path` and `label`.

    Args:
        path: A folder, also one in a zip archive, or one file.
        classes: Fixes the numbering: a list of names, a file with one on each line, or the folder that has them.
        labels: False reads every file below `path` without a label.
        class_order: How subfolders are sorted. It must be given where `10` would not become class 10.
        skip_unsupported: Passes over formats that cannot be decoded, such as MIDI, where they would be refused.

    Example:
        reader_function: audio_folder
        path: commands/train
    """

    field, noun = "audio", "sounds"
    suffixes: tuple[str, ...] = (
        ".3gp", ".aac", ".ac3", ".aif", ".aifc", ".aiff", ".amr", ".ape", ".au", ".caf", ".flac", ".m4a", ".m4b",
        ".mka", ".mp2", ".mp3", ".mp4", ".oga", ".ogg", ".opus", ".sph", ".w64", ".wav", ".wave", ".weba",
        ".webm", ".wma", ".wv",
    )  # fmt: skip
    unsupported_suffixes = (".gsm", ".mid", ".midi", ".pcm", ".raw", ".shn")


class VideoFolder(ImageFolder):
    """The clips in a folder, as `image_folder` reads images. Yields `video`, the file's bytes, `path` and `label`.

    Args:
        path: A folder, also one in a zip archive, or one file.
        classes: Fixes the numbering: a list of names, a file with one on each line, or the folder that has them.
        labels: False reads every file below `path` without a label.
        class_order: How subfolders are sorted. It must be given where `10` would not become class 10.
        skip_unsupported: Passes over formats that cannot be decoded, such as RealMedia, where they would be refused.

    Example:
        reader_function: video_folder
        path: kinetics/train
    """

    field, noun = "video", "clips"
    suffixes = (
        ".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".h264", ".hevc", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4",
        ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m",
    )  # fmt: skip
    unsupported_suffixes = (".braw", ".r3d", ".rm", ".rmvb", ".yuv")
